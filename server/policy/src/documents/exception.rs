//! `Exception`: lets some workloads fail one policy, for a reason and for a time.

use countersign_decision::{Exception, ExceptionScope, WorkloadName};
use jiff::Timestamp;

use super::{check_name, selector, settings};
use crate::read::{Cursor, Fields};

const SCOPE: [&str; 5] = ["clusters", "clusterSelector", "namespaces", "workload", "images"];

pub(super) fn read(name: &str, top: &Fields<'_>) -> Option<Exception> {
    let spec = top.require("spec")?.fields(&[&["policy", "reason", "expires"], &SCOPE[..]].concat())?;
    let policy = spec.require("policy").and_then(|at| at.checked(check_name));
    spec.require("reason")
        .and_then(|at| at.checked(|text| if text.trim().is_empty() { Err("say why") } else { Ok(()) }));
    let expires = spec.require("expires").and_then(|at| read_time(&at));
    if SCOPE.iter().all(|field| spec.get(field).is_none()) {
        spec.at
            .error(format!("this would switch the policy off everywhere; add one of {}", SCOPE.join(", ")));
    }
    // An empty list could mean all or none.
    let names = |field, check: fn(&str) -> Result<(), &'static str>| {
        spec.get(field)
            .and_then(|at| at.non_empty_list(|at| at.checked(check).map(str::to_owned)))
            .unwrap_or_default()
    };
    let scope = ExceptionScope {
        namespaces: names("namespaces", settings::check_namespace_pattern),
        workload: spec.get("workload").and_then(|at| read_workload(&at)),
        images: spec.get("images").and_then(|at| at.non_empty_list(|at| at.parse())).unwrap_or_default(),
    };
    let cluster_selector = spec.get("clusterSelector").and_then(|at| selector::read(&at)).unwrap_or_default();
    let clusters = names("clusters", check_name);
    Some(Exception {
        name: name.to_owned(),
        policy: policy?.to_owned(),
        expires: expires?,
        clusters,
        cluster_selector,
        scope,
    })
}

fn read_workload(at: &Cursor<'_>) -> Option<WorkloadName> {
    let fields = at.fields(&["kind", "name"])?;
    let [kind, name] = ["kind", "name"].map(|field| fields.require(field)?.text().map(str::to_owned));
    Some(WorkloadName { kind: kind?, name: name? })
}

/// A date alone means its start, in UTC.
pub(super) fn read_time(at: &Cursor<'_>) -> Option<Timestamp> {
    let text = at.text()?;
    let date = || format!("{text}T00:00:00Z").parse::<Timestamp>().ok();
    let time = text.parse().ok().or_else(date).filter(|time| *time >= Timestamp::UNIX_EPOCH);
    time.or_else(|| {
        at.refuse("write a date or a time with its zone, such as 2027-03-01 or 2027-03-01T12:00:00Z")
    })
}
