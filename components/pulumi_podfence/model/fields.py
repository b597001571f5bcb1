"""The base of every input model, and the checked scalar types that they share."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainValidator, WithJsonSchema
from pydantic.alias_generators import to_camel

from pulumi_podfence.model import names
from pulumi_podfence.model.addresses import parse_cidr
from pulumi_podfence.model.ports import Port

_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_SUBDOMAIN = rf"(?=[^/]{{1,253}}(/|$)){_LABEL}(\.{_LABEL})*"


class Model(BaseModel):
    """camelCase in files, snake_case in Python, and no unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, alias_generator=to_camel, populate_by_name=True, defer_build=True
    )

    def data(self) -> dict[str, Any]:
        """The model as it would be written in a file, without what is left at its default."""
        return self.model_dump(by_alias=True, exclude_defaults=True, warnings=False)


def text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int | float):
        raise ValueError(f"{str(value).lower()} was not read as text; put the value in quotes")
    raise ValueError("expected text here")


def _pattern(pattern: str, what: str, fix: str) -> Callable[[object], str]:
    compiled = re.compile(pattern)

    def check(value: object) -> str:
        if not compiled.fullmatch(checked := text(value)):
            raise ValueError(f"{value!r} is not a valid {what}; {fix}")
        return checked

    return check


check_name = _pattern(_LABEL, "name", "use up to 63 lower-case letters, digits and inner hyphens")
_check_subdomain = _pattern(_SUBDOMAIN, "name", "use lower-case letters, digits, inner hyphens and dots")
check_label_key = _pattern(
    rf"({_SUBDOMAIN}/)?(?=.){names.LABEL_VALUE.pattern}", "label key", "write it like app or example.com/tier"
)
check_label_value = _pattern(
    names.LABEL_VALUE.pattern, "label value", "use up to 63 letters, digits and inner '-', '_' or '.'"
)
_check_host = _pattern(
    rf"(?![0-9.]+$){_SUBDOMAIN}", "host name", "write it like db.example.com, with no scheme, port or wildcard"
)


def check_host(value: object) -> str:
    return _check_host(text(value).lower().removesuffix("."))


def seconds(duration: object) -> int:
    if not isinstance(duration, str) or not re.fullmatch(r"([0-9]{1,6}[hms])+", duration):
        raise ValueError(f"{duration!r} is not a duration; write it with a unit, like 90s, 5m or 1h30m")
    return sum(int(n) * {"h": 3600, "m": 60, "s": 1}[unit] for n, unit in re.findall(r"([0-9]+)(.)", duration))


def _duration(value: object) -> str:
    return f"{seconds(value)}s"


def _port(value: object) -> str:
    return str(Port.parse(value))


def _port_number(value: object) -> int:
    port = Port.parse(value)
    if port.name or port.protocol != "TCP" or port.first != port.last:
        raise ValueError(f"{value!r} is not one TCP port; write a number such as 6443")
    return port.first


def _not_empty(value: Any) -> Any:
    if not value:
        raise ValueError("this is empty, which Kubernetes could take to mean everything; fill it in or remove the key")
    return value


def _as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


Text = Annotated[str, BeforeValidator(text)]
Name = Annotated[str, BeforeValidator(check_name)]
Subdomain = Annotated[str, BeforeValidator(_check_subdomain)]
Host = Annotated[str, BeforeValidator(check_host)]
Cidr = Annotated[str, BeforeValidator(parse_cidr)]
Duration = Annotated[str, BeforeValidator(_duration)]
LabelKey = Annotated[str, BeforeValidator(check_label_key)]
Labels = dict[LabelKey, Annotated[str, BeforeValidator(check_label_value)]]
PortText = Annotated[str, PlainValidator(_port), WithJsonSchema({"type": ["integer", "string"]})]
PortNumber = Annotated[int, BeforeValidator(_port_number)]
NotEmpty = AfterValidator(_not_empty)
OneOrMore = BeforeValidator(_as_list)
Cidrs = Annotated[list[Cidr], NotEmpty]
Ports = Annotated[list[PortText], NotEmpty]
