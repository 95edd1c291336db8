"""Synthetic notifications of a broker, in the forms that Artemis 2.40 and Classic 6.1 send."""

import itertools
import json

from episoded.capture.stomp.frames import Frame
from episoded.capture.stomp.notifications import CLASSIC_CONNECTIONS, CLASSIC_CONSUMERS, Listener
from tests.support.story import at

_numbers = itertools.count()


class Client:
    """One connection, as announced to an episoded that has listened since `since`."""

    def __init__(self, name, since=-100, classic=False):
        self.name, self.classic, self.id = name, classic, f"connection-{next(_numbers)}"
        self._listener = Listener(at(since), "episoded")

    def joins(self, seconds, topic="main"):
        return [self.connects(seconds), self.subscribes(seconds, topic)]

    def leaves(self, seconds, topic="main"):
        return [self.unsubscribes(seconds, topic), self.disconnects(seconds)]

    def connects(self, seconds):
        info = {"ConnectionInfo": {"connectionId": {"value": self.id}, "clientId": self.name or self.id}}
        return self._event(seconds, "SESSION_CREATED", info)

    def disconnects(self, seconds):
        return self._event(seconds, "SESSION_CLOSED", {"RemoveInfo": {"objectId": {"value": self.id}}})

    def subscribes(self, seconds, topic="main"):
        info = {"ConsumerInfo": {"consumerId": self._consumer(topic)}}
        return self._event(seconds, "CONSUMER_CREATED", info, topic)

    def unsubscribes(self, seconds, topic="main"):
        return self._event(
            seconds, "CONSUMER_CLOSED", {"RemoveInfo": {"objectId": self._consumer(topic)}}, topic
        )

    def _consumer(self, topic):
        return {"connectionId": self.id, "sessionId": -1, "value": topic}

    def _event(self, seconds, artemis_type, advisory, topic=None):
        headers, body = {"message-id": str(next(_numbers))}, b""
        if self.classic:
            headers["destination"] = f"{CLASSIC_CONSUMERS}Topic.{topic}" if topic else CLASSIC_CONNECTIONS
            body = json.dumps(advisory).encode()
        else:
            headers |= {"_AMQ_NotifType": artemis_type, "_AMQ_SessionName": self.id}
            headers |= {"_AMQ_Client_ID": self.name} if self.name else {}
            headers |= {"_AMQ_Address": topic, "_AMQ_ConsumerName": topic} if topic else {}
        return self._listener.event(Frame("MESSAGE", headers, body, json.dumps(headers)), at(seconds))
