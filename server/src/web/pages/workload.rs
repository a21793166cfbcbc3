//! One workload: how it runs, how it would restart, what fixes it, and what has happened to it.

use std::collections::BTreeSet;

use axum::response::Response;
use countersign_decision::Reason;
use countersign_proto::v1::{Explanation, Finding, Outcome, SignatureExplanation};
use countersign_store::{OpenFinding, WorkloadKey};
use countersign_workload::ImageRef;
use maud::{Markup, html};

use super::{exceptions, workloads};
use crate::app::Result;
use crate::app::access::Right;
use crate::app::browse::ExplainedImage;
use crate::web::parts::{self, pill, section, table};
use crate::web::visit::Visit;
use crate::web::{layout, links};

pub(in crate::web) async fn page(visit: Visit) -> Result<Response> {
    let [cluster, namespace, kind, name] =
        ["cluster", "namespace", "kind", "name"].map(|field| visit.field(field));
    let key = WorkloadKey { namespace: namespace.to_owned(), kind: kind.to_owned(), name: name.to_owned() };
    let details = visit.view()?.workload(cluster, &key).await?;
    let failing =
        details.findings.iter().filter(|finding| finding.state == "failing" && !finding.policy.is_empty());
    let failed_policies = BTreeSet::from_iter(failing.map(|finding| &finding.policy));

    let content = html! {
        @if let Some(listed) = &details.listed {
            p {
                (pill(&listed.state, &listed.state)) " In the cluster " a href=(links::cluster(cluster)) { (cluster) }
                @if !namespace.is_empty() { " and the namespace " a href=(links::workloads(&[("cluster", cluster), ("namespace", namespace)])) { (namespace) } }
                ", of the team " a href=(links::workloads(&[("team", &listed.team)])) { (listed.team) } "." (workloads::why(listed))
            }
        } @else {
            p.notice { "It is not in " (cluster) " now. It was denied, or is gone." }
        }
        @if !details.findings.is_empty() { (section("What to fix", &findings(&details.findings))) }
        @if !details.on_restart.is_empty() || !details.running.is_empty() {
            .columns {
                (section("As it runs", &images(&visit, &details.running, "It has no Pods.")))
                (section("As it would restart", &images(&visit, &details.on_restart, "It names no image.")))
            }
        }
        @if !details.exceptions.is_empty() { (section("Exceptions", &exceptions::rows_of(&details.exceptions))) }
        @if !failed_policies.is_empty() && details.is_in_own_namespace && visit.may(Right::RequestException) {
            (section("Ask for an exception", &request_form(&visit, &failed_policies)))
        }
        @if details.events.is_empty() {
            (section("Events", &parts::empty("It has had no warning and no denial lately.")))
        } @else {
            (section("Latest events", &parts::events(&details.events)))
        }
    };
    Ok(layout::page(&visit, &format!("{kind}/{name}"), &content))
}

fn findings(findings: &[OpenFinding]) -> Markup {
    let row = |finding: &OpenFinding| {
        let subject = match finding.verdict.as_str() {
            "running" => "as it runs",
            "restart" => "as it would restart",
            "both" => "as it runs, and as it would restart",
            _ => "",
        };
        [
            html! { @if !finding.policy.is_empty() { a href=(links::policy(&finding.policy)) { (finding.policy) } } small { (finding.mode) } },
            html! { (pill(&finding.state, &finding.reason)) small { (subject) } },
            html! { p { (finding.message) } },
            html! { @if let Some(time) = finding.checked { @if finding.unchecked { "Not since " } (parts::time(time)) } },
        ]
    };
    html! { .wide-third { (table(["Policy", "Fails", "Cause and fix", "Checked"], findings.iter().map(row))) } }
}

fn images(visit: &Visit, images: &[ExplainedImage], if_none: &str) -> Markup {
    html! {
        @if images.is_empty() { (parts::empty(if_none)) }
        @for ExplainedImage { container, explanation, listed_as } in images {
            h3 { (container.name) " " (outcome(explanation)) }
            p { @if let Some(image) = listed_as { a href=(links::image(image)) { code { (container.image) } } } @else { code { (container.image) } } }
            (policies(explanation))
            @if container.image.parse::<ImageRef>().is_ok() { p { code.command { (explain_command(visit, &container.image)) } } }
        }
    }
}

fn outcome(explanation: &Explanation) -> Markup {
    let is_fault = |finding: &Finding| Reason::from_code(&finding.reason).is_fault();
    if !explanation.findings.is_empty() && explanation.findings.iter().all(is_fault) {
        return pill("unknown", "could not be checked");
    }
    match explanation.outcome() {
        Outcome::Deny => pill("failing", "denied"),
        Outcome::Warn => pill("unknown", "admitted with a warning"),
        _ if !explanation.findings.is_empty() => pill("excepted", "admitted by an exception"),
        _ => pill("passing", "admitted"),
    }
}

fn policies(explanation: &Explanation) -> Markup {
    let signature = |signature: &SignatureExplanation| {
        let signer = if signature.subject.is_empty() { "a key" } else { &signature.subject };
        let what =
            if signature.predicate_type.is_empty() { "A signature" } else { &signature.predicate_type };
        format!("{what} by {signer} {}", verdict(&signature.reason, &signature.detail))
    };
    html! {
        @if !explanation.skipped.is_empty() { p.muted { "It is not judged, since " (explanation.skipped) "." } }
        @else if explanation.policies.is_empty() { p.muted { "No policy covers it." } }
        @for finding in explanation.findings.iter().filter(|finding| finding.policy.is_empty()) { p { (finding.message) } }
        @for note in &explanation.notes { p.muted { "Note that " (note) "." } }
        @for policy in &explanation.policies {
            p { b { (policy.name) } " (" (policy.mode) ") " @if policy.authorities.is_empty() { (verdict(&policy.reason, &policy.detail)) } }
            @if !policy.authorities.is_empty() {
                ul {
                    @for authority in &policy.authorities {
                        li {
                            (authority.name) " " (verdict(&authority.reason, &authority.detail))
                            @for found in &authority.signatures { small { (signature(found)) } }
                        }
                    }
                }
            }
        }
    }
}

fn verdict(reason: &str, detail: &str) -> String {
    if reason.is_empty() {
        "passes.".to_owned()
    } else if Reason::from_code(reason).is_fault() {
        format!("could not be checked. {detail}")
    } else {
        format!("fails. {detail}")
    }
}

/// It is copied into a shell, so the names, which tenants choose, are quoted.
fn explain_command(visit: &Visit, image: &str) -> String {
    let word = |text: &str| {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:@".contains(&byte));
        if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
    };
    let workload = format!("{}/{}", visit.field("kind"), visit.field("name"));
    let [image, cluster, namespace, workload] =
        [image, visit.field("cluster"), visit.field("namespace"), &workload].map(word);
    format!("countersign explain {image} --cluster {cluster} --namespace {namespace} --workload {workload}")
}

fn request_form(visit: &Visit, policies: &BTreeSet<&String>) -> Markup {
    html! {
        form.filter method="post" action="request-exception" {
            @for field in ["cluster", "namespace", "kind", "name"] { input type="hidden" name=(field) value=(visit.field(field)); }
            label { "policy" select name="policy" { @for policy in policies { option { (policy) } } } }
            label { "reason" input name="reason" required; }
            label { "until" input name="expires" type="date" required; }
            button { "Ask" }
        }
        p.muted { "It has no effect until an admin approves it." }
    }
}
