"""Finds workflow knowledge that several executable layers repeat, and names who should own it."""

from episoded.analysis.duplication.model import Repeat, Scan, ScanOptions
from episoded.analysis.duplication.scan import scan_and_report

__all__ = ["Repeat", "Scan", "ScanOptions", "scan_and_report"]
