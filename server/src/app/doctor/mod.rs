//! `doctor`: checks what the service depends on, and says how to fix what it finds.

mod channels;
mod clusters;
mod database;
mod policies;
mod providers;
mod sources;

use std::fmt::Display;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::timeout;

use super::access::{Principal, Right};
use super::{App, Result};
use crate::expiry::Expiry;

const CHECK_TIME: Duration = Duration::from_secs(8);
const NEAR_EXPIRY: SignedDuration = SignedDuration::from_hours(30 * 24);

/// One thing that `doctor` looks at, such as the registry `ghcr.io`.
#[derive(Clone, Copy)]
struct Check<'a> {
    area: &'static str,
    name: &'a str,
}

/// What one check found.
#[derive(Clone)]
pub struct Diagnosis {
    pub area: &'static str,
    pub name: String,
    pub health: Health,
    pub detail: String,
    /// The fix is empty where nothing is wrong.
    pub fix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Ok,
    Warn,
    Fail,
}

impl App {
    pub async fn diagnose(&self, principal: &Principal) -> Result<Vec<Diagnosis>> {
        principal.require(Right::Administer)?;
        let snapshot = self.fleet.now();
        let version = env!("CARGO_PKG_VERSION");
        let service = Check::new("service", &self.address)
            .ok(format!("version {version}, revision {}", snapshot.revision));
        let (database, trust, registries, refused, exceptions, providers, channels, clusters) = tokio::join!(
            database::all(&self.store),
            sources::trust(self, &snapshot),
            sources::registries(self, &snapshot),
            policies::refused(self, &snapshot),
            policies::wide_exceptions(self, &snapshot),
            providers::all(self, &snapshot),
            channels::all(self, &snapshot),
            timeout(CHECK_TIME, clusters::all(&self.store, snapshot.revision)),
        );
        let certificates =
            self.expiries.borrow().iter().map(|expiry| certificate(expiry, Timestamp::now())).collect();
        let clusters =
            clusters.ok().and_then(countersign_store::Result::ok).unwrap_or_else(|| vec![unread("cluster")]);
        Ok([
            vec![service],
            database,
            certificates,
            trust,
            registries,
            refused,
            exceptions,
            providers,
            channels,
            clusters,
        ]
        .concat())
    }
}

fn unread(area: &'static str) -> Diagnosis {
    Check::new(area, "").fail(
        "the database did not say in time",
        "See the database's check and its load, and run this again.",
    )
}

fn certificate(Expiry { certificate, time }: &Expiry, now: Timestamp) -> Diagnosis {
    let check = Check::new("certificate", certificate);
    let day = time.strftime("%F");
    let fix =
        "Give new files as --tls-cert, --tls-key and --tls-ca. A new CA must reach the join files first.";
    match time.duration_since(now) {
        left if left.is_negative() => check.fail(format!("it expired on {day}"), fix),
        left if left < NEAR_EXPIRY => check.warn(format!("it expires on {day}"), fix),
        _ => check.ok(format!("valid until {day}")),
    }
}

impl<'a> Check<'a> {
    fn new(area: &'static str, name: &'a str) -> Self {
        Self { area, name }
    }

    fn ok(self, detail: impl Display) -> Diagnosis {
        self.found(Health::Ok, detail, "")
    }

    fn warn(self, detail: impl Display, fix: impl Display) -> Diagnosis {
        self.found(Health::Warn, detail, fix)
    }

    fn fail(self, detail: impl Display, fix: impl Display) -> Diagnosis {
        self.found(Health::Fail, detail, fix)
    }

    fn found(self, health: Health, detail: impl Display, fix: impl Display) -> Diagnosis {
        Diagnosis {
            area: self.area,
            name: self.name.to_owned(),
            health,
            detail: detail.to_string(),
            fix: fix.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_warns_in_its_last_month_and_then_fails() {
        let now = Timestamp::now();
        let status = |days: i64| {
            certificate(&Expiry { certificate: "ca", time: now + SignedDuration::from_hours(24 * days) }, now)
                .health
        };
        assert_eq!([31, 29, -1].map(status), [Health::Ok, Health::Warn, Health::Fail]);
    }
}
