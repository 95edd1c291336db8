import pytest
import stomp

from tests.support.brokers import unique


@pytest.fixture(params=["artemis", pytest.param("classic", marks=pytest.mark.slow)])
def broker(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def topic():
    return "/topic/" + unique("topic")


@pytest.fixture
def worker():
    """Subscribes to a queue as an agent does, and gives the list that its messages go to."""
    connections = []

    def subscribe(broker, queue):
        class Listener(stomp.ConnectionListener):
            def on_message(self, frame):
                taken.append(frame.body.encode())

        taken = []
        connection = stomp.Connection11([(broker.host, broker.port)])
        connections.append(connection)
        connection.set_listener("", Listener())
        connection.connect(broker.user, broker.password, wait=True)
        connection.subscribe(queue, id="1")
        return taken

    yield subscribe
    for connection in connections:
        connection.disconnect()
