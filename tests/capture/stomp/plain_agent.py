"""An agent that knows nothing of episoded: it answers each `job` with a `done`, and disconnects at SIGTERM."""

import json
import signal
import sys

import stomp

port, name, topic = sys.argv[1:]


class Worker(stomp.ConnectionListener):
    def on_message(self, frame):
        message = json.loads(frame.body)
        if message["msg_type"] == "job":
            connection.send(topic, json.dumps(message | {"msg_type": "done", "sender": name}))

    def on_receipt(self, frame):
        print("subscribed", flush=True)


signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
connection = stomp.Connection11([("127.0.0.1", int(port))])
connection.set_listener("", Worker())
connection.connect("admin", "admin", wait=True, headers={"client-id": name})
connection.subscribe(topic, id="1", receipt="subscribed")
signal.sigwait([signal.SIGTERM])
connection.disconnect()
