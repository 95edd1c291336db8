/** Formats the log folder if it is new, then runs one KRaft node: two steps in one JVM. */
public class KafkaMain {
    public static void main(String[] args) throws Exception {
        String[] format = {
            "format", "--ignore-formatted", "--cluster-id", "ZXBpc29kZWQtdGVzdHMwMQ", "--config", "server.properties",
            "--add-scram", "SCRAM-SHA-512=[name=admin,password=admin]",
        };
        kafka.tools.StorageTool.execute(format, System.out);
        kafka.Kafka.main(new String[] {"server.properties"});
    }
}
