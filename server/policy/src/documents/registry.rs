//! `Registry`: how to reach one registry host.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use countersign_workload::{Logins, Registry, Repository};

use super::library::Library;
use crate::read::{Cursor, Fields};
use crate::trust::Certificates;

pub type Registries = HashMap<Registry, Arc<RegistrySettings>>;

#[derive(Debug, Default)]
pub struct RegistrySettings {
    /// Tried in order, before the host itself.
    pub mirrors: Vec<Mirror>,
    /// Never ask the host itself.
    pub mirrors_only: bool,
    /// DER certificates to trust beside the system's.
    pub ca: Vec<Vec<u8>>,
    pub logins: Option<Logins>,
    /// Other hosts that may be given its logins, where it names one as its token service.
    pub token_hosts: Vec<Registry>,
    pub requests_per_second: Option<NonZeroU32>,
}

#[derive(Debug)]
pub struct Mirror {
    pub registry: Registry,
    prefix: Option<String>,
}

impl Mirror {
    pub fn of(&self, repository: &Repository) -> Repository {
        repository.moved_to(&self.registry, self.prefix.as_deref())
    }
}

impl RegistrySettings {
    pub(super) fn read(top: &Fields<'_>, library: &Library<'_>) -> Option<(Registry, Self)> {
        let spec = top.require("spec")?.fields(&[
            "host",
            "mirrors",
            "mirrorsOnly",
            "ca",
            "secretRef",
            "tokenHosts",
            "requestsPerSecond",
        ])?;
        let host = spec.require("host").and_then(|at| at.parse());
        let mirrors_only = spec.get("mirrorsOnly").and_then(|at| at.boolean()).unwrap_or(false);
        let mirrors = if mirrors_only { spec.require("mirrors") } else { spec.get("mirrors") };
        let ca = spec.get("ca").and_then(|at| at.accept(Certificates::from_pem(at.text()?)));
        let logins = spec.get("secretRef").and_then(|at| at.fields(&["name", "namespace"]));
        let rate = |at: Cursor<'_>| {
            let rate = u32::try_from(at.integer()?).ok().and_then(NonZeroU32::new);
            rate.or_else(|| at.refuse("give a number from 1 up, or remove the field for no limit"))
        };
        let settings = Self {
            mirrors: mirrors.and_then(|at| at.non_empty_list(read_mirror)).unwrap_or_default(),
            mirrors_only,
            ca: ca.map(|ca| ca.der().to_vec()).unwrap_or_default(),
            logins: logins.and_then(|reference| library.logins(&reference)),
            token_hosts: spec.get("tokenHosts").and_then(|at| at.list(|at| at.parse())).unwrap_or_default(),
            requests_per_second: spec.get("requestsPerSecond").and_then(rate),
        };
        Some((host?, settings))
    }
}

fn read_mirror(at: Cursor<'_>) -> Option<Mirror> {
    let text = at.text()?.trim_end_matches('/');
    let (host, prefix) =
        text.split_once('/').map_or((text, None), |(host, prefix)| (host, Some(prefix.to_owned())));
    match host.parse() {
        Ok(registry) if format!("{text}/library/image").parse::<Repository>().is_ok() => {
            Some(Mirror { registry, prefix })
        }
        _ => at.refuse("write a mirror as HOST[:PORT][/PATH], without https://"),
    }
}
