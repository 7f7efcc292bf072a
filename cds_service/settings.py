"""Settings, read from `ECG_CDS_*` environment variables."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, TypeVar
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from platformdirs import user_data_path
from pydantic import Field, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from cds_service.domain.errors import SetupError
from cds_service.domain.patients import NO_AUTHORITY, Patient, read_authority
from cds_service.domain.scopes import ROLES
from cds_service.outbound import is_secure_url

_BROKER_SCHEMES = ("redis://", "rediss://", "amqp://", "amqps://", "pyamqp://")

Value = TypeVar("Value")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ECG_CDS_", env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=lambda: user_data_path("ecg-cds"))
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    public_url: str | None = None  # as clients call the service, with no slash at the end
    queue_prefix: str = "ecg-cds"
    care_setting: Literal["clinical", "screening"] = "clinical"
    paper_size: Literal["a4", "letter"] = "a4"
    # These four have a value for each site. That under the empty name is for all the others.
    time_zone: Annotated[dict[str, ZoneInfo], NoDecode] = {}
    assigning_authority: Annotated[dict[str, str], NoDecode] = {}
    record_number_digits: Annotated[dict[str, Annotated[int, Field(ge=1, le=64)]], NoDecode] = {}
    ehr_fhir_url: Annotated[dict[str, str], NoDecode] = {}
    authority_names: Annotated[dict[str, str], NoDecode] = {}  # the EHR's system for each name
    wait_s: float = Field(default=20.0, gt=0)
    # An EHR expects its answer within 500 ms. The rest is for assessing and storing the cards.
    hook_wait_s: float = Field(default=0.4, gt=0, le=30)
    alarm_deadline_s: float = Field(default=2.0, gt=0)
    alarm_sample_share: float = Field(default=0.1, ge=0, le=1)  # of `false` verdicts, for review
    client_timeout_s: float = Field(default=20.0, gt=0, le=3600)
    max_backlog: int = Field(default=50_000, gt=0)
    link_lifetime_s: int = Field(default=900, gt=0, le=24 * 3600)
    oidc_issuer: str | None = None
    oidc_client_id: str | None = Field(default=None, validate_default=True)
    oidc_client_secret: SecretStr | None = None
    oidc_scopes: str = "openid profile"
    oidc_roles_claim: str = "roles"
    oidc_roles: Annotated[dict[str, str], NoDecode] = {}  # ROLE[@SITE] for each claim

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().absolute()

    @field_validator("broker_url")
    @classmethod
    def _known_broker(cls, url: SecretStr | None) -> SecretStr | None:
        # Celery would take any other text for the name of a RabbitMQ host.
        if url and not url.get_secret_value().startswith(_BROKER_SCHEMES):
            raise ValueError(f"must start with one of {', '.join(_BROKER_SCHEMES)}")
        return url

    @field_validator("public_url")
    @classmethod
    def _web_address(cls, url: str | None) -> str | None:
        if url and not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", url):
            raise ValueError("must be like https://cds.example.org or https://example.org/ecg")
        return url and url.rstrip("/")

    @field_validator("oidc_issuer")
    @classmethod
    def _secure_issuer(cls, url: str | None) -> str | None:
        if url and not is_secure_url(url):
            raise ValueError("must be an https address")
        return url

    @field_validator("oidc_client_id")
    @classmethod
    def _goes_with_issuer(cls, client_id: str | None, given: ValidationInfo) -> str | None:
        if bool(client_id) != bool(given.data.get("oidc_issuer")):
            raise ValueError("must be set together with ECG_CDS_OIDC_ISSUER")
        return client_id

    @field_validator("oidc_roles", mode="before")
    @classmethod
    def _role_pairs(cls, text: object) -> object:
        if not isinstance(text, str):
            return text
        pairs = [[side.strip() for side in pair.rsplit("=", 1)] for pair in text.split(";")]
        if not all(len(pair) == 2 and pair[1].partition("@")[0] in ROLES for pair in pairs):
            raise ValueError(f"must be like GROUP=ROLE;GROUP=ROLE@SITE, with {', '.join(ROLES)}")
        return dict(pairs)

    @field_validator("time_zone", "record_number_digits", mode="before")
    @classmethod
    def _for_each_site(cls, text: object) -> object:
        return _by_site(text) if isinstance(text, str) else text

    @field_validator("assigning_authority", mode="before")
    @classmethod
    def _authorities(cls, text: object) -> object:
        if not isinstance(text, str):
            return text
        return {site: read_authority(system) for site, system in _by_site(text).items()}

    @field_validator("ehr_fhir_url", mode="before")
    @classmethod
    def _base_urls(cls, text: object) -> object:
        if not isinstance(text, str):
            return text
        urls = {site: url.rstrip("/") for site, url in _by_site(text).items()}
        if not all(re.fullmatch(r"https?://[\w.:\[\]-]+[\w./~%-]*", url) for url in urls.values()):
            raise ValueError("must be like https://ehr.example.org/fhir, or SITE=URL;SITE=URL")
        return urls

    @field_validator("authority_names", mode="before")
    @classmethod
    def _name_pairs(cls, text: object) -> object:
        if not isinstance(text, str):
            return text
        pairs = [pair.partition("=") for pair in text.split(";") if pair.strip()]
        if not all(name.strip() and equals for name, equals, _ in pairs):
            raise ValueError("must be like NAME=SYSTEM;NAME=SYSTEM")
        return {name.strip(): read_authority(system.strip()) for name, _, system in pairs}

    def as_in_ehr(self, patient: Patient) -> Patient:
        """Return a record number from a file or from HL7 v2 as the site's EHR writes it."""
        value, digits = patient.value, _value_at(patient.site, self.record_number_digits)
        if digits and value.isdecimal():
            value = value.lstrip("0").zfill(digits)
        system = self.authority_names.get(unquote(patient.system), patient.system)
        return Patient(patient.site, value, system)

    def time_zone_of(self, site: str) -> ZoneInfo | None:
        """Return the zone of a site's times that name none. None stands for the machine's."""
        return _value_at(site, self.time_zone)

    def ehr_fhir_url_of(self, site: str) -> str | None:
        """Return the base URL of the FHIR server that holds a site's patients, if it is set."""
        return _value_at(site, self.ehr_fhir_url)

    def authority_of(self, site: str) -> str:
        """Return the identifier system of a site's record numbers that name none."""
        authority = _value_at(site, self.assigning_authority)
        return NO_AUTHORITY if authority is None else authority

    @property
    def scratch(self) -> Path:
        """The folder for recordings on their way into or out of the database."""
        return self.home / "scratch"


def _by_site(text: str) -> dict[str, str]:
    """Read `VALUE;SITE=VALUE;…`. The value that names no site goes under the empty name."""
    items = (re.fullmatch(r"(?:([\w.-]+)=)?(.*)", item.strip(), re.S) for item in text.split(";"))
    return {item[1] or "": item[2] for item in items if item and item[0]}


def _value_at(site: str, by_site: dict[str, Value]) -> Value | None:
    """Return a site's own value of a setting, or else the value for all other sites."""
    return by_site.get(site, by_site.get(""))


def load_settings() -> Settings:
    """Read the settings, and make sure that all local state is readable only by its owner."""
    try:
        settings = Settings()
    except ValidationError as error:
        fault = error.errors()[0]
        raise SetupError(f"ECG_CDS_{str(fault['loc'][0]).upper()}: {fault['msg']}") from None

    os.umask(0o077)
    try:
        settings.home.mkdir(parents=True, exist_ok=True)
        if not any(settings.home.iterdir()) and settings.home.stat().st_uid == os.getuid():
            settings.home.chmod(0o700)
        settings.scratch.mkdir(exist_ok=True)
    except OSError as error:
        raise SetupError(f"ECG_CDS_HOME: cannot use {settings.home}: {error.strerror}") from None
    return settings
