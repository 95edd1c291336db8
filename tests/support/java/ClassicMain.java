import java.util.List;
import org.apache.activemq.broker.BrokerPlugin;
import org.apache.activemq.broker.BrokerPluginSupport;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.region.Subscription;
import org.apache.activemq.command.ConsumerInfo;
import org.apache.activemq.security.AuthenticationUser;
import org.apache.activemq.security.SimpleAuthenticationPlugin;

/** ActiveMQ Classic with one STOMP connector for each URL given. */
public class ClassicMain {
    public static void main(String[] connectors) throws Exception {
        var users = new SimpleAuthenticationPlugin(List.of(
            new AuthenticationUser("admin", "admin", "admin"), new AuthenticationUser("guest", "guest", "guest")));
        users.setAnonymousAccessAllowed(true);
        // The broker's own rejectDurableConsumers holds for every user; this holds for one.
        var limits = new BrokerPluginSupport() {
            @Override
            public Subscription addConsumer(ConnectionContext context, ConsumerInfo info) throws Exception {
                if ("guest".equals(context.getUserName())) {
                    String name = info.getDestination().getPhysicalName();
                    if (name.startsWith("forbidden.") || name.startsWith("ActiveMQ.Advisory.")) {
                        throw new SecurityException("User guest is not authorized to read from: " + info.getDestination());
                    }
                    if (info.isDurable()) {
                        throw new jakarta.jms.JMSException("Durable Consumers are not allowed");
                    }
                }
                return super.addConsumer(context, info);
            }
        };

        var broker = new BrokerService();
        broker.setUseJmx(false);
        broker.setPlugins(new BrokerPlugin[] {users, limits});
        broker.getSystemUsage().getMemoryUsage().setPercentOfJvmHeap(60);
        for (String url : connectors) {
            broker.addConnector(url);
        }
        broker.start();
        System.out.println("broker is ready");
        broker.waitUntilStopped();
    }
}
