"""Settings from layered files, checked against a type. Errors name the file and line at fault."""

import difflib
import re
from collections.abc import Callable
from itertools import chain
from typing import Any, TypeVar

import msgspec

from recrep.errors import RecrepError
from recrep.io.text import read_lines, read_text
from recrep.types import StrPath

Key = tuple[str, ...]

MAX_YAML_CHARACTERS = 100_000  # Also with every alias expanded.


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Base of every typed config."""


AnySettings = TypeVar("AnySettings", bound=Settings)


class ConfigLayers:
    """Nested values, where later ones override earlier ones, each with the location that set it."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._origins: dict[Key, str] = {}

    def set_value(self, key: Key, value: Any, origin: str) -> None:
        """Set the value at the path `key`. Case, "-" and "_" do not matter in names."""
        key = tuple(part.lower().replace("-", "_") for part in key)
        section = self.values
        for depth, part in enumerate(key[:-1], 1):
            if not isinstance(section.get(part), dict):
                section[part] = {}
            section = section[part]
            self._origins[key[:depth]] = origin
        section[key[-1]] = value
        self._origins[key] = origin

    def add_values(self, values: dict[str, Any], origin: str, section: Key = ()) -> None:
        """Add nested `values`, all of which come from `origin`."""
        for name, value in values.items():
            if isinstance(value, dict):
                self.add_values(value, origin, (*section, name))
            else:
                self.set_value((*section, name), value, origin)

    def add_layers(self, other: "ConfigLayers") -> None:
        """Add all values of `other`, with their origins."""

        def add_section(values: dict[str, Any], section: Key) -> None:
            for name, value in values.items():
                if isinstance(value, dict):
                    add_section(value, (*section, name))
                else:
                    self.set_value((*section, name), value, other._origins[(*section, name)])

        add_section(other.values, ())

    def add_kaldi_conf(self, path: StrPath, section: Key = ()) -> None:
        """Add a Kaldi conf file under `section`. Each line is `--name=value`, or a bare `--name` for true."""
        for line_number, line in read_lines(path):
            if option := line.partition("#")[0].strip():
                if not option.startswith("--"):
                    raise RecrepError(f"{path}:{line_number}: expected --name=value, got {option!r}.")
                name, has_value, value = option.removeprefix("--").partition("=")
                self.set_value(
                    (*section, name.strip()), value.strip() if has_value else "true", f"{path}:{line_number}"
                )

    def add_assignment(self, assignment: str) -> None:
        """Add `section.name=value`, whose value is YAML."""
        name, has_value, value = assignment.partition("=")
        if not (has_value and value.strip()):
            raise RecrepError(f"expected section.name=value, got {assignment!r}.")
        self._add_yaml(value, tuple(name.strip().split(".")), lambda _: assignment)

    def add_yaml(self, path: StrPath) -> None:
        """Add the values of a YAML file."""
        self._add_yaml(read_text(path), (), lambda line: f"{path}:{line + 1}")

    def _add_yaml(self, text: str, section: Key, get_location: Callable[[int], str]) -> None:
        import yaml  # Not on the path of feature extraction, where start-up time counts.

        def check_size(root: yaml.Node) -> None:
            size, pending = 0, [root]
            while pending and size <= MAX_YAML_CHARACTERS:
                node = pending.pop()
                size += len(node.value)
                if isinstance(node, yaml.CollectionNode):
                    pending += chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            if size > MAX_YAML_CHARACTERS:
                raise RecrepError(f"{get_location(0)}: its aliases stand for over {MAX_YAML_CHARACTERS:,} characters.")

        def add_node(node: yaml.Node, key: Key) -> None:
            origin = get_location(node.start_mark.line)
            if isinstance(node, yaml.MappingNode):
                seen = set()
                for name, child in node.value:
                    if str(name.value) in seen:
                        raise RecrepError(f"{get_location(name.start_mark.line)}: {name.value!r} is set twice.")
                    seen.add(str(name.value))
                    add_node(child, (*key, str(name.value)))
            elif len(key) <= 1 and node.tag.endswith(":null"):
                pass  # A section whose lines are all commented out.
            elif not key:
                raise RecrepError(f"{origin}: expected settings as `name: value` lines.")
            else:
                try:
                    value = yaml.constructor.SafeConstructor().construct_document(node)
                    repr(value)  # Fails now, and not in a message, on a number with thousands of digits.
                except (LookupError, AttributeError, TypeError):  # PyYAML trusts a tag, as in `!!bool 3`.
                    raise RecrepError(f"{origin}: not valid YAML: a value does not fit its !! tag.") from None
                self.set_value(key, value, origin)

        if len(text) > MAX_YAML_CHARACTERS:
            raise RecrepError(
                f"{get_location(0)}: over {MAX_YAML_CHARACTERS:,} characters, which is too long for settings."
            )
        try:
            # Settings pasted from a web page bring no-break spaces.
            if root := yaml.compose(text.replace("\u00a0", " "), yaml.SafeLoader):
                check_size(root)
                add_node(root, section)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line if error.problem_mark else 0
            raise RecrepError(f"{get_location(line)}: not valid YAML: {error.problem}.") from None
        except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
            raise RecrepError(f"{get_location(0)}: not valid YAML: {str(error).splitlines()[0]}.") from None

    def build_settings(self, settings_type: type[AnySettings], section: Key = ()) -> AnySettings:
        """Return the values under `section` as a `settings_type`. An error names the location of the bad value."""
        values: Any = self.values
        for part in section:
            values = values.get(part, {})
        return self._convert_value(values, settings_type, section)

    def _convert_value(self, values: Any, settings_type: Any, key: Key) -> Any:
        origin = self._origins.get(key, "settings")
        if not (isinstance(settings_type, type) and issubclass(settings_type, Settings) and isinstance(values, dict)):
            if settings_type is bool and isinstance(values, str):  # Kaldi also takes T and F.
                values = {"t": "true", "f": "false"}.get(values.lower(), values)
            try:
                value = msgspec.convert(values, settings_type, strict=False)
                if isinstance(value, float) and value - value != 0:
                    raise msgspec.ValidationError("expected a finite number")
            except msgspec.ValidationError as error:
                choices = getattr(settings_type, "__args__", ()) if "enum" in str(error) else ()
                cause = f"choose from {', '.join(choices)}" if choices else str(error).replace("`", "").lower()
                cause = re.sub(r", got \w+", "", cause)
                raise RecrepError(f"{origin}: {'.'.join(key)} cannot be {values!r}: {cause}.") from None
            return value
        fields = {field.name: field for field in msgspec.structs.fields(settings_type)}
        for name in sorted(values.keys() - fields.keys()):
            suggestions = difflib.get_close_matches(name, fields, 1)
            hint = f"Did you mean {suggestions[0]}?" if suggestions else f"Known here: {', '.join(fields)}."
            raise RecrepError(f"{self._origins[(*key, name)]}: unknown setting {'.'.join((*key, name))}. {hint}")
        given = {name: self._convert_value(value, fields[name].type, (*key, name)) for name, value in values.items()}
        try:
            return settings_type(**given)
        except RecrepError as error:  # Settings that are wrong only together.
            locations = [location for path, location in self._origins.items() if path[-1] in str(error)]
            raise RecrepError(f"{locations[-1] if locations else origin}: {error}") from None


def flatten_settings(settings: Settings | dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return every value of `settings` by its dotted name, which starts with `prefix`."""
    flat: dict[str, Any] = {}
    for name, value in msgspec.to_builtins(settings).items():
        flat.update(flatten_settings(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value})
    return flat


def format_yaml(values: dict[str, Any]) -> str:
    """Return `values` as YAML, in their own order."""
    import yaml

    return yaml.safe_dump(values, sort_keys=False)
