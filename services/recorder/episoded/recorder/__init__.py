"""Runs inside agents and reports what they consume. Importing it loads only the standard library."""

from episoded.recorder.receipt import Message, Outcome, Receipt, current_receipt
from episoded.recorder.recorder import Recorder
from episoded.recorder.transports import Refused, Transport, transport_for
from episoded.recorder.transports.http import HttpTransport
from episoded.recorder.transports.kafka import KafkaTransport
from episoded.recorder.transports.stomp import StompTransport

__all__ = [
    "HttpTransport",
    "KafkaTransport",
    "Message",
    "Outcome",
    "Receipt",
    "Recorder",
    "Refused",
    "StompTransport",
    "Transport",
    "current_receipt",
    "transport_for",
]
