"""Asks Kafka for the committed offsets and the members of consumer groups. None of its requests changes a group."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from io import BytesIO
from typing import Any

from aiokafka import errors
from aiokafka.protocol.admin import ListGroupsRequest
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.types import Array, Int16, Schema, String

from episoded.capture.kafka.cluster import OWN_NAME, Address, Cluster, UnsupportedRequest
from episoded.capture.kafka.groups.changes import EVERY_GROUP, GroupState, Member
from episoded.capture.kafka.protocol import ConsumerGroupDescribeRequest, DescribeGroupsRequest
from episoded.capture.live.tasks import now
from episoded.store.events import storable

REFUSED = "Kafka refuses Describe on the group"
SOME_HIDDEN = "Kafka shows only the groups on which Describe is granted"
# A large cluster has thousands of groups that read other topics. Each reading looks at this many of them, in turn.
_OTHERS_AT_ONCE = 50
# A new group may have no subscription or offset yet, so it is looked at in every reading for this long.
_NEW_SECONDS = 60
# Kafka hides groups from a list without an error. So it is asked about a name that only a wildcard would grant.
_ANY_NAME = "any group"
_SUBSCRIPTION = Schema(("version", Int16), ("topics", Array(String("utf-8"))))


class GroupReader:
    def __init__(self, cluster: Cluster, own_group: str) -> None:
        self._cluster, self._own_group = cluster, own_group
        self._listed_at: dict[str, float] = {}
        self._asked_at: dict[str, float] = {}

    async def read(self, known: Collection[str] = ()) -> dict[str, GroupState]:
        """The known groups, EVERY_GROUP, and some of the others. Offsets are those of the recorded topics."""
        listed, problem = await self._list()
        found = {EVERY_GROUP: GroupState(problem=problem)}
        by_coordinator: dict[Address, list[str]] = defaultdict(list)
        for group in self._choose(listed.keys(), known):
            # A group that is no longer listed may be gone, hidden from us, or on a broker that is down.
            code, address = (0, listed[group]) if group in listed else await self._cluster.coordinator(group)
            if code:
                found[group] = _failed(code)
            else:
                by_coordinator[address].append(group)
        for states in await asyncio.gather(*map(self._read_at, by_coordinator, by_coordinator.values())):
            found |= {group: self._if_related(state, group in known) for group, state in states.items()}
        for group, state in found.items():
            if state.problem and group not in (*known, EVERY_GROUP):
                self._asked_at.pop(group, None)  # it may read our topics, so it is asked again at once
                found[EVERY_GROUP] = GroupState(problem=problem or _for_every_group(state.problem))
        return found

    async def _list(self) -> tuple[dict[str, Address], str | None]:
        """Each group of consumers with its coordinator, and why the list may be incomplete."""
        listed: dict[str, Address] = {}
        problem = None
        for address in await self._cluster.brokers():
            try:
                answer = await self._cluster.ask(address, ListGroupsRequest())
            except ConnectionError as error:
                problem = str(error)
                continue
            problem = problem or _failed(answer.error_code).problem
            listed |= {group: address for group, protocol in answer.groups if protocol in ("consumer", "")}
        code, _ = await self._cluster.coordinator(_ANY_NAME)
        return listed, SOME_HIDDEN if code == errors.GroupAuthorizationFailedError.errno else problem

    def _choose(self, listed: Collection[str], known: Collection[str]) -> set[str]:
        moment = time.monotonic()
        first_listed_at = moment if self._listed_at else moment - _NEW_SECONDS
        self._listed_at = {
            group: self._listed_at.get(group, first_listed_at) for group in [*listed, EVERY_GROUP]
        }
        new = {
            group
            for group in listed
            if group not in self._asked_at or moment - self._listed_at[group] < _NEW_SECONDS
        }
        others = sorted(set(listed) - new - set(known), key=self._asked_at.__getitem__)
        chosen = {*known, *new, *others[:_OTHERS_AT_ONCE]}
        self._asked_at = {group: moment if group in chosen else self._asked_at[group] for group in listed}
        return chosen - {self._own_group, EVERY_GROUP}

    async def _read_at(self, coordinator: Address, groups: list[str]) -> dict[str, GroupState]:
        try:
            # Offsets come first, so that whoever committed them has joined by the time that members are read.
            offsets = await self._cluster.ask_all(
                coordinator, [OffsetFetchRequest(each, None) for each in groups]
            )
            described = await self._describe(coordinator, groups)
        except ConnectionError as error:
            return dict.fromkeys(groups, GroupState(problem=str(error)))
        return {
            group: self._state(described[group], answer)
            for group, answer in zip(groups, offsets, strict=True)
        }

    async def _describe(self, coordinator: Address, groups: list[str]) -> dict[str, dict[str, Any]]:
        answer = await self._cluster.ask(coordinator, DescribeGroupsRequest(groups))
        described = {each["group"]: each for each in answer.to_object()["groups"]}
        if dead := [group for group, each in described.items() if each["state"] == "Dead"]:
            with suppress(UnsupportedRequest):
                answer = await self._cluster.ask(coordinator, ConsumerGroupDescribeRequest(dead))
                absent = errors.GroupIdNotFound.errno, errors.UnsupportedVersionError.errno
                described |= {
                    each["group"]: each
                    for each in answer.to_object()["groups"]
                    if each["error_code"] not in absent
                }
        return described

    def _state(self, described: dict[str, Any], fetched: Any) -> GroupState:
        codes = [described["error_code"], fetched.error_code]
        offsets: dict[str, dict[int, int]] = defaultdict(dict)
        for topic, partitions in fetched.topics:
            for number, offset, metadata, code in partitions if self._cluster.wants(topic) else ():
                codes.append(code)
                if offset >= 0 and metadata != OWN_NAME:
                    offsets[topic][number] = offset
        if code := next(filter(None, codes), 0):
            return _failed(code)
        members = [_member(each) for each in described["members"] if each["client_id"] != OWN_NAME]
        return GroupState(
            offsets=dict(offsets),
            members={each.member_id: each for each in members},
            has_membership=described.get("protocol_type") != "",
        )

    def _if_related(self, state: GroupState, was_related: bool) -> GroupState:
        """Leaves out the members of a group that reads other topics. In a rebalance, Kafka shows no topics."""
        topics = {topic for each in state.members.values() for topic in each.topics}
        subscribes = any(map(self._cluster.wants, topics)) if topics else was_related
        return state if state.offsets or subscribes else state.model_copy(update={"members": {}})


def _member(described: dict[str, Any]) -> Member:
    topics = set(described.get("topics", ()))
    if "assignment" in described:
        topics.update(each["topic"] for each in described["assignment"]["topics"])
    else:
        # These bytes are the client's own, and Kafka does not check them.
        with suppress(ValueError):
            topics.update(filter(None, _SUBSCRIPTION.decode(BytesIO(described["member_metadata"]))[1] or ()))
    return Member(
        member_id=storable(described["member_id"]),
        client_id=storable(described["client_id"] or ""),
        host=described["client_host"].rpartition("/")[2],
        topics=tuple(sorted(map(storable, topics))),
        joined_at=now(),
    )


def _failed(code: int) -> GroupState:
    if code == errors.GroupAuthorizationFailedError.errno:
        return GroupState(problem=REFUSED)
    return GroupState(problem=f"Kafka answers {errors.for_code(code).message}" if code else None)


def _for_every_group(problem: str) -> str:
    return SOME_HIDDEN if problem == REFUSED else problem
