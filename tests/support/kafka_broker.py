"""Apache Kafka on loopback."""

import asyncio
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from tests.support.jvm import HOST, KEYSTORE, KEYSTORE_PASSWORD, JvmBroker, free_ports

_PROPERTIES = """
process.roles=broker,controller
node.id=1
log.dirs=data
controller.quorum.voters=1@{controller}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://{plain},SASL_PLAINTEXT://{sasl},SSL://{tls},SASL_SSL://{sasl_tls},CONTROLLER://{controller}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,\
CONTROLLER:PLAINTEXT
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
ssl.keystore.type=PKCS12
ssl.keystore.location={keystore}
ssl.keystore.password={keystore_password}
ssl.truststore.type=PEM
ssl.truststore.location=ca.pem
listener.name.ssl.ssl.client.auth=required
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=3000
log.cleaner.dedupe.buffer.size=2097152
log.index.size.max.bytes=1048576
num.network.threads=1
num.io.threads=2
"""
_JAAS = """KafkaServer {
  org.apache.kafka.common.security.plain.PlainLoginModule required user_admin="admin";
  org.apache.kafka.common.security.scram.ScramLoginModule required;
};"""


class Kafka(JvmBroker):
    """One node. `bootstrap` is plain; `sasl_bootstrap` and `sasl_tls_bootstrap` take PLAIN or SCRAM-SHA-512;
    `tls_bootstrap` wants `client_cert_file`."""

    main = "KafkaMain"
    artifacts = ("org.apache.kafka:kafka_2.13:4.1.0",)
    ready_line = "Kafka Server started"

    def __init__(self, folder, heap="512m"):
        super().__init__(folder, heap)
        plain, sasl, tls, sasl_tls, controller = (f"{HOST}:{port}" for port in free_ports(5))
        self.bootstrap, self.sasl_bootstrap = plain, sasl
        self.tls_bootstrap, self.sasl_tls_bootstrap = tls, sasl_tls
        (self.folder / "jaas.conf").write_text(_JAAS)
        (self.folder / "server.properties").write_text(
            _PROPERTIES.format(
                plain=plain,
                sasl=sasl,
                tls=tls,
                sasl_tls=sasl_tls,
                controller=controller,
                keystore=KEYSTORE,
                keystore_password=KEYSTORE_PASSWORD,
            )
        )

    def arguments(self):
        return [
            "-Djava.security.auth.login.config=jaas.conf",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
            self.main,
        ]

    def producer(self, **options):
        """Use with `async with`."""
        return AIOKafkaProducer(
            **{"bootstrap_servers": self.bootstrap, "acks": "all", "linger_ms": 2, **options}
        )

    @asynccontextmanager
    async def admin(self):
        admin = AIOKafkaAdminClient(bootstrap_servers=self.bootstrap)
        try:
            await admin.start()
            yield admin
        finally:
            await admin.close()

    async def create_topic(self, topic, partitions=1, **configs):
        async with self.admin() as admin:
            answer = await admin.create_topics([NewTopic(topic, partitions, 1, topic_configs=configs)])
            assert not answer.topic_errors[0][1], answer
            while (await admin.describe_topics([topic]))[0]["error_code"]:
                await asyncio.sleep(0.02)

    async def delete_topic(self, topic):
        async with self.admin() as admin:
            await admin.delete_topics([topic])
            while topic in await admin.list_topics():
                await asyncio.sleep(0.02)

    async def publish(self, topic, bodies, **options):
        """Returns once the broker has them all. `options` go to each send: headers, key, partition..."""
        async with self.producer() as producer:
            sent = [await producer.send(topic, _as_bytes(body), **options) for body in bodies]
            return await asyncio.gather(*sent)


def _as_bytes(body):
    return body.encode() if isinstance(body, str) else body
