"""The user's catalogue over the built-in one: what a type is, where it is offered, and what it costs there."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from kubestow.api.catalog import ON_DEMAND, Catalog, Cloud, InstanceType, Location, Rate
from kubestow.engine.scaling.catalog.built_in import built_in

_ZONE_ID = re.compile(r"[a-z]+\d(-[a-z0-9]+)*-az\d+")
_LOCAL_ZONE = re.compile(r"[a-z]{2}(-[a-z]+)+-\d-.+")
"""AWS's Local Zones, such as us-east-1-bos-1a, do not have their region's prices."""


class Price(NamedTuple):
    hourly_cost: float | None = None
    source: str = ""
    estimate: float | None = None
    """Without a price: what the type costs elsewhere or on demand. It ranks offerings, and is never shown as a cost."""
    is_list_price: bool = False
    """It is from the built-in table."""

    @property
    def guide(self) -> float | None:
        """What to choose by. Of two offerings that seem to cost the same, the priced one comes first."""
        if self.hourly_cost is not None or self.estimate is None:
            return self.hourly_cost
        return self.estimate * 1.001


class CatalogLookup:
    def __init__(self, given: Catalog | None, zone_ids: Mapping[str, str]) -> None:
        """`zone_ids` are AWS's, by zone. The two are paired differently in each account."""
        self._given, self._zone_ids = given or Catalog(), zone_ids
        self._rates: dict[str, dict[str, list[tuple[Location, Rate]]]] = {}

    def instance_type(self, name: str) -> InstanceType | None:
        own = built_in().types.get(name)
        return self._given.types[name].over(own) if name in self._given.types else own

    def has_types(self, cloud: Cloud) -> bool:
        """Whether the user has given types that a group of this cloud could launch."""
        return bool(self._given_names(cloud))

    def names(self, cloud: Cloud) -> list[str]:
        """The types that a group may choose among: the user's, or else the built-in ones."""
        return self._given_names(cloud) or [name for name, each in built_in().types.items() if each.cloud == cloud]

    @property
    def regions(self) -> list[str]:
        return sorted(filter(None, self._zones))

    def zones(self, region: str) -> list[str]:
        """Those that the catalogue names."""
        found = self._zones.get(region, set()) | self._zones.get("", set())
        return sorted(zone for zone in found if zone and not _ZONE_ID.fullmatch(zone))

    def is_offered(self, name: str, place: Location) -> bool:
        """False only where the catalogue lists other types and not this one."""
        if (listed := self._given.locations.get(name)) is None:
            return True
        zones = {each.zone for each in listed if not place.region or each.region in ("", place.region)}
        if not zones:
            return bool(listed) and place.region not in self._zones
        names = self._names_of(place)
        return "" in zones or not zones.isdisjoint(names) or self._all_zones.isdisjoint(names)

    def price(self, name: str, place: Location, capacity_type: str) -> Price:
        rates = self._rates_of(name)
        own, is_built_in = rates.get(capacity_type or ON_DEMAND, []), name not in self._given.rates
        if rate := self._rate_at(own, place):
            return Price(rate.hourly_cost, rate.source, is_list_price=is_built_in)
        if rate := self._rate_at(rates.get(ON_DEMAND, []), place):
            return Price(estimate=rate.hourly_cost)
        elsewhere = (rate.hourly_cost for each in rates.values() for _, rate in each if rate.hourly_cost is not None)
        return Price(estimate=max(elsewhere, default=None))

    def _rate_at(self, rates: list[tuple[Location, Rate]], place: Location) -> Rate | None:
        rates = [each for each in rates if not place.region or each[0].region in ("", place.region)]
        names = self._names_of(place)
        found = [each for each in rates if each[0].zone in names]
        if not (found or _LOCAL_ZONE.fullmatch(place.zone)):
            found = [each for each in rates if not each[0].zone]
            # The zone is one of these, and nothing tells which.
            if not found and place.zone not in self._zone_ids:
                found = [each for each in rates if not place.zone or _ZONE_ID.fullmatch(each[0].zone)]
        costs = {rate.hourly_cost for _, rate in found} - {None}
        if not costs or (len(costs) > 1 and len({where.region for where, _ in found}) > 1):
            return None
        highest = max((rate for _, rate in found), key=lambda rate: rate.hourly_cost or 0)
        return (
            highest._replace(source=f"{highest.source}, the highest of the region's zones")
            if len(costs) > 1
            else highest
        )

    def _rates_of(self, name: str) -> dict[str, list[tuple[Location, Rate]]]:
        if name not in self._rates:
            by_capacity = self._rates[name] = defaultdict(list)
            for (place, capacity_type), rate in (self._given.rates.get(name) or built_in().rates.get(name, {})).items():
                by_capacity[capacity_type].append((place, rate))
        return self._rates[name]

    def _names_of(self, place: Location) -> set[str]:
        return {place.zone, self._zone_ids.get(place.zone, "")} - {""}

    def _given_names(self, cloud: Cloud) -> list[str]:
        return [name for name, each in self._given.types.items() if not cloud or each.cloud in (cloud, "")]

    @cached_property
    def _zones(self) -> dict[str, set[str]]:
        zones = defaultdict(set)
        for region, zone in set[Location]().union(*self._given.locations.values()):
            zones[region].add(zone)
        return dict(zones)

    @cached_property
    def _all_zones(self) -> set[str]:
        return set[str]().union(*self._zones.values())
