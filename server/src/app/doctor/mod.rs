//! `doctor`: checks what the service depends on, and says how to fix what it finds.

mod clusters;
mod database;
mod policies;
mod sources;

use std::fmt::Display;
use std::time::Duration;

use countersign_proto::v1::doctor_service_server::DoctorService;
use countersign_proto::v1::{DiagnoseRequest, DiagnoseResponse, Diagnosis};
use jiff::{SignedDuration, Timestamp};
use tokio::time::timeout;
use tonic::{Request, Response, Status};

use super::Api;
use crate::serve::Expiry;

const CHECK_TIME: Duration = Duration::from_secs(8);
const NEAR_EXPIRY: SignedDuration = SignedDuration::from_hours(30 * 24);

/// What is being checked: an area, and a subject in it.
#[derive(Clone, Copy)]
struct Subject<'a>(&'static str, &'a str);

#[tonic::async_trait]
impl DoctorService for Api {
    async fn diagnose(&self, _: Request<DiagnoseRequest>) -> Result<Response<DiagnoseResponse>, Status> {
        let (snapshot, version) = (self.fleet.now(), env!("CARGO_PKG_VERSION"));
        let service = Subject("service", &self.address)
            .ok(format!("version {version}, revision {}", snapshot.revision));
        let (database, trust, registries, refused, exceptions, clusters) = tokio::join!(
            database::all(&self.store),
            sources::trust(self, &snapshot),
            sources::registries(self, &snapshot),
            policies::refused(self, &snapshot),
            policies::wide_exceptions(self, &snapshot),
            timeout(CHECK_TIME, clusters::all(&self.store, snapshot.revision)),
        );
        let certificates =
            self.expiries.borrow().iter().map(|expiry| certificate(expiry, Timestamp::now())).collect();
        let clusters = clusters.ok().and_then(Result::ok).unwrap_or_else(|| vec![unread("cluster")]);
        let checks =
            [vec![service], database, certificates, trust, registries, refused, exceptions, clusters]
                .concat();
        Ok(Response::new(DiagnoseResponse { checks }))
    }
}

fn unread(area: &'static str) -> Diagnosis {
    Subject(area, "").fail(
        "the database did not say in time",
        "See the database's check and its load, and run this again.",
    )
}

fn certificate(Expiry { certificate, time }: &Expiry, now: Timestamp) -> Diagnosis {
    let (subject, day) = (Subject("certificate", certificate), time.strftime("%F"));
    let fix =
        "Give new files as --tls-cert, --tls-key and --tls-ca. A new CA must reach the join files first.";
    match time.duration_since(now) {
        left if left.is_negative() => subject.fail(format!("it expired on {day}"), fix),
        left if left < NEAR_EXPIRY => subject.warn(format!("it expires on {day}"), fix),
        _ => subject.ok(format!("valid until {day}")),
    }
}

impl Subject<'_> {
    fn ok(self, detail: impl Display) -> Diagnosis {
        self.found("ok", detail, "")
    }

    fn warn(self, detail: impl Display, fix: impl Display) -> Diagnosis {
        self.found("warn", detail, fix)
    }

    fn fail(self, detail: impl Display, fix: impl Display) -> Diagnosis {
        self.found("fail", detail, fix)
    }

    fn found(self, status: &str, detail: impl Display, fix: impl Display) -> Diagnosis {
        let [area, subject, status] = [self.0, self.1, status].map(str::to_owned);
        Diagnosis { area, subject, status, detail: detail.to_string(), fix: fix.to_string() }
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
                .status
        };
        assert_eq!([31, 29, -1].map(status), ["ok", "warn", "fail"]);
    }
}
