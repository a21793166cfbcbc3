//! What is released stays: each line of the files in `testbed/released/` must still be true.

use std::collections::BTreeSet;

use prost::Message as _;
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorSet};

use crate::support::*;

/// Lines are only ever added to the file.
#[track_caller]
fn assert_keeps(file: &str, current: impl IntoIterator<Item = String>) {
    let path = tools::repository_root().join("testbed/released").join(file);
    let released: BTreeSet<_> =
        std::fs::read_to_string(&path).unwrap_or_default().lines().map(str::to_owned).collect();
    let current: BTreeSet<_> = current.into_iter().collect();
    let broken: Vec<_> = released.difference(&current).collect();
    assert!(broken.is_empty(), "these are released, and must keep working: {broken:#?}");
    if std::env::var_os("COUNTERSIGN_RELEASE").is_some() {
        return std::fs::write(path, current.into_iter().map(|line| line + "\n").collect::<String>())
            .unwrap();
    }
    let new: Vec<_> = current.difference(&released).collect();
    assert!(new.is_empty(), "run this test with COUNTERSIGN_RELEASE=1 to add these to {file}: {new:#?}");
}

fn values(scope: &str, enums: &[EnumDescriptorProto]) -> Vec<String> {
    let of = |one: &EnumDescriptorProto| {
        one.value
            .iter()
            .map(|value| format!("{scope}{}.{} = {}", one.name(), value.name(), value.number()))
            .collect::<Vec<_>>()
    };
    enums.iter().flat_map(of).collect()
}

fn fields(scope: &str, message: &DescriptorProto) -> Vec<String> {
    let scope = format!("{scope}{}.", message.name());
    let own = message.field.iter().map(|field| {
        format!(
            "{scope}{} = {} {:?} {:?}{}",
            field.name(),
            field.number(),
            field.label(),
            field.r#type(),
            field.type_name()
        )
    });
    own.chain(values(&scope, &message.enum_type))
        .chain(message.nested_type.iter().flat_map(|nested| fields(&scope, nested)))
        .collect()
}

#[test]
fn the_grpc_api() {
    let mut lines = Vec::new();
    for file in FileDescriptorSet::decode(countersign_proto::DESCRIPTORS)
        .unwrap()
        .file
        .iter()
        .filter(|file| file.package() == "countersign.v1")
    {
        lines.extend(
            values("", &file.enum_type)
                .into_iter()
                .chain(file.message_type.iter().flat_map(|message| fields("", message))),
        );
        for (service, call) in file
            .service
            .iter()
            .flat_map(|service| service.method.iter().map(move |call| (service.name(), call)))
        {
            let [sends, gives] = [call.client_streaming(), call.server_streaming()]
                .map(|many| if many { "stream " } else { "" });
            lines.push(format!(
                "{service}/{}({sends}{}) {gives}{}",
                call.name(),
                call.input_type(),
                call.output_type()
            ));
        }
    }
    assert_keeps("grpc.txt", lines);
}

#[test]
fn the_sql_views() {
    let columns = "SELECT concat_ws(' ', table_name, ordinal_position, column_name, data_type) FROM information_schema.columns WHERE table_schema = 'reporting'";
    assert_keeps("views.txt", Fleet::start(&[]).sql(columns).lines().map(str::to_owned));
}

#[test]
fn the_metrics_and_their_labels() {
    let public = policy(
        "public",
        "warn",
        "elsewhere.test/**",
        json!({"keyless": {"identities": [{"subject": SUBJECT, "issuer": ISSUER}]}}),
    );
    let waves = ours("Rollout", "signed", json!({"waves": [{"name": "all", "approval": true}]}));
    let fleet = Fleet::start_with(
        &["--refresh-figures-after=100ms", "--cluster-rate=1"],
        &[signed("warn"), public, waves],
    );
    let (member, image) = (
        Member::on(Cluster::start(Controllers::Off).unwrap(), &fleet.service, "prod", &[], &[]),
        fleet.unsigned("app"),
    );
    // Some have no series until they have something to count.
    eventually("every metric", || {
        member.post(&pod(&image.tagged()));
        [
            "shed_total",
            "admissions_total",
            "verifications_total",
            "policy_workloads",
            "rollout_waves",
            "rollout_late_seconds",
        ]
        .iter()
        .all(|name| fleet.metric(name, &[]) > 0)
    });
    let pages = [fleet.service.http_address, member.shim.http_address]
        .map(|address| http::page(&format!("http://{address}/metrics")).unwrap());
    let describe = |line: &str| match line.strip_prefix("# TYPE ") {
        Some(name_and_type) => vec![name_and_type.to_owned()],
        None if line.starts_with('#') => Vec::new(),
        None => {
            let (name, labels) = line.split_once('{').unwrap_or((line, ""));
            labels
                .split("\",")
                .filter_map(|pair| pair.split_once("=\""))
                .map(|(label, _)| format!("{name} by {label}"))
                .collect()
        }
    };
    assert_keeps("metrics.txt", pages.concat().lines().flat_map(describe));
}
