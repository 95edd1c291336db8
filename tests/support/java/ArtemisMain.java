import java.util.Set;
import org.apache.activemq.artemis.core.config.impl.ConfigurationImpl;
import org.apache.activemq.artemis.core.config.impl.SecurityConfiguration;
import org.apache.activemq.artemis.core.security.Role;
import org.apache.activemq.artemis.core.server.ActiveMQServers;
import org.apache.activemq.artemis.core.server.JournalType;
import org.apache.activemq.artemis.spi.core.security.ActiveMQJAASSecurityManager;
import org.apache.activemq.artemis.spi.core.security.jaas.InVMLoginModule;

/** Artemis with one STOMP acceptor for each URL given. */
public class ArtemisMain {
    public static void main(String[] acceptors) throws Exception {
        var config = new ConfigurationImpl();
        config.setJournalType(JournalType.NIO).setJournalFileSize(4 << 20).setJMXManagementEnabled(false);
        config.setMaxDiskUsage(-1);
        for (String url : acceptors) {
            config.addAcceptorConfiguration("stomp" + config.getAcceptorConfigurations().size(), url);
        }
        config.putSecurityRoles("#", Set.of(role("admin", true), role("guest", false)));
        config.putSecurityRoles("forbidden.#", Set.of(role("admin", true)));
        config.putSecurityRoles("activemq.notifications", Set.of(role("admin", true)));

        var users = new SecurityConfiguration();
        for (String name : new String[] {"admin", "guest"}) {
            users.addUser(name, name);
            users.addRole(name, name);
        }
        users.setDefaultUser("admin");
        var security = new ActiveMQJAASSecurityManager(InVMLoginModule.class.getName(), users);
        var server = ActiveMQServers.newActiveMQServer(config, null, security, true);
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            try {
                server.stop();
            } catch (Exception error) {
                error.printStackTrace();
            }
        }));
        server.start();
        System.out.println("broker is ready");
        Thread.currentThread().join();
    }

    private static Role role(String name, boolean durable) {
        return new Role(name, true, true, durable, durable, true, true, false, true, true, true, false, false);
    }
}
