"""Apache Kafka on loopback."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import KafkaError

from tests.support.jvm import HOST, KEYSTORE, KEYSTORE_PASSWORD, JvmBroker, free_ports
from tests.support.oauth import SigningKey
from tests.support.waiting import until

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
listener.name.sasl_plaintext.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512,OAUTHBEARER
listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config=\
org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="admin";
listener.name.sasl_plaintext.oauthbearer.connections.max.reauth.ms=3600000
listener.name.sasl_plaintext.oauthbearer.sasl.server.callback.handler.class=\
org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler
sasl.oauthbearer.jwks.endpoint.url={keys_url}
sasl.oauthbearer.expected.audience=kafka
# The default of Kafka 4.1.0 checks neither the signature nor the audience.
sasl.oauthbearer.jwt.validator.class=org.apache.kafka.common.security.oauthbearer.BrokerJwtValidator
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
_IN_A_CLUSTER = """
node.id={node}
controller.quorum.voters={voters}
listeners=PLAINTEXT://{plain},CONTROLLER://{controller}
offsets.topic.replication.factor=3
transaction.state.log.replication.factor=3
min.insync.replicas=2
broker.session.timeout.ms=4000
replica.lag.time.max.ms=10000
"""
_JAAS = """KafkaServer {
  org.apache.kafka.common.security.plain.PlainLoginModule required user_admin="admin";
  org.apache.kafka.common.security.scram.ScramLoginModule required;
};"""


class Kafka(JvmBroker):
    """One node. `bootstrap` is plain; `sasl_bootstrap` and `sasl_tls_bootstrap` take PLAIN or SCRAM-SHA-512;
    `sasl_bootstrap` also takes a token that `signing_key` has signed; `tls_bootstrap` wants `client_cert_file`."""

    main = "KafkaMain"
    artifacts = ("org.apache.kafka:kafka_2.13:4.1.0",)
    ready_line = "Kafka Server started"
    replicas = 1

    def __init__(self, folder, heap="512m"):
        super().__init__(folder, heap)
        plain, sasl, tls, sasl_tls, controller = (f"{HOST}:{port}" for port in free_ports(5))
        self.bootstrap, self.sasl_bootstrap = plain, sasl
        self.tls_bootstrap, self.sasl_tls_bootstrap = tls, sasl_tls
        self.signing_key, self._keys_file = SigningKey(), self.folder / "keys.json"
        self._keys_file.write_text(self.signing_key.public_key_set())
        (self.folder / "jaas.conf").write_text(_JAAS)
        (self.folder / "server.properties").write_text(
            _PROPERTIES.format(
                plain=plain,
                sasl=sasl,
                tls=tls,
                sasl_tls=sasl_tls,
                controller=controller,
                keys_url=self._keys_file.as_uri(),
                keystore=KEYSTORE,
                keystore_password=KEYSTORE_PASSWORD,
            )
        )

    def arguments(self):
        return [
            "-Djava.security.auth.login.config=jaas.conf",
            f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self._keys_file.as_uri()}",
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
            answer = await admin.create_topics(
                [NewTopic(topic, partitions, self.replicas, topic_configs=configs)]
            )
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


class KafkaCluster:
    """Three nodes, each a broker and a controller. Every partition is on all three, and a write needs two."""

    replicas = 3
    producer, admin, create_topic = Kafka.producer, Kafka.admin, Kafka.create_topic

    def __init__(self, folder):
        self.nodes = {number: Kafka(folder / f"node-{number}", "384m") for number in (1, 2, 3)}
        addresses = [f"{HOST}:{port}" for port in free_ports(6)]
        voters = ",".join(f"{number}@{addresses[2 + number]}" for number in self.nodes)
        for number, node in self.nodes.items():
            node.bootstrap = addresses[number - 1]
            # Of two lines for one property, the later counts.
            with (node.folder / "server.properties").open("a") as properties:
                own = {"node": number, "plain": node.bootstrap, "controller": addresses[2 + number]}
                properties.write(_IN_A_CLUSTER.format(voters=voters, **own))
        self.bootstrap = ",".join(addresses[:3])

    def __enter__(self):
        # No node is ready until two have formed a quorum.
        with ThreadPoolExecutor() as threads:
            list(threads.map(Kafka.start, self.nodes.values()))
        return self

    def __exit__(self, *_):
        for node in self.nodes.values():
            node.kill()

    async def leader(self, topic, partition=0):
        """The number of the node."""
        async with self.admin() as admin:
            [found] = await admin.describe_topics([topic])
        return next(each["leader"] for each in found["partitions"] if each["partition"] == partition)

    async def coordinator(self, group):
        async with self.admin() as admin:
            return await admin.find_coordinator(group)

    async def until_in_sync(self, topics):
        """Until every node has every record, so that any one of them may be lost."""

        async def in_sync():
            with suppress(KafkaError, OSError):
                async with self.admin() as admin:
                    found = await admin.describe_topics([*topics, "__consumer_offsets"])
                counts = [len(each["isr"]) for topic in found for each in topic["partitions"]]
                return set(counts) == {self.replicas}

        await until(in_sync, 180)


def _as_bytes(body):
    return body.encode() if isinstance(body, str) else body
