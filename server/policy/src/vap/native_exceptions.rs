//! A native policy's exceptions, in CEL.
//!
//! The API server cannot look an owner up. So a built-in owner counts only where one of Kubernetes' own
//! controllers asks, and a Deployment or CronJob is known by the name of the ReplicaSet or Job between.
//! A second policy, the guard, keeps everyone else from taking such a name.

use std::collections::{BTreeMap, BTreeSet};

use countersign_decision::{Exception, ExceptionScope, WorkloadName};
use countersign_workload::WorkloadKind;
use serde_json::{Value, json};

/// The API server refuses an expression of over 100,000 characters.
const EXPRESSION_LENGTH: usize = 80_000;
/// With this many items, a list of the longest names still fits in an expression.
const LIST_LENGTH: usize = 180;

const NAMESPACE: &str = "request.?namespace.orValue('')";
const IS_CONTROLLER: &str = "(request.userInfo.username == 'system:kube-controller-manager' || \
    request.userInfo.username.matches('^system:serviceaccount:kube-system:.*-controller$'))";

/// How a controller names what it makes for an owner: the kind made, the owner's kind, and what follows
/// the owner's name. A ReplicaSet gets the hash of its template, and a Job the minute that it is due.
const GENERATED_NAMES: [(&str, &str, &str); 2] =
    [("ReplicaSet", "Deployment", "-[4-9bcdf]{1,10}$"), ("Job", "CronJob", "-[0-9]{8,}$")];

/// Stands for the kind of a custom owner, which only the name of the ReplicaSet or Job between shows.
const CUSTOM_KIND: &str = "*";

/// Match conditions that all hold only for a request that no exception covers.
pub(super) fn not_excepted(exceptions: &[&Exception], may_match_pods: bool) -> Vec<Value> {
    let mut scopes = Vec::from_iter(exceptions.iter().map(|exception| exception.scope.clone()));
    if may_match_pods {
        scopes.extend(exceptions.iter().filter_map(|exception| as_custom_owner(&exception.scope)));
    }
    let workloads = format!("[request.kind.kind + '/' + request.?name.orValue('')] + {}", claimed_owners());
    let condition = |(expression, number): (String, u32)| {
        let name = format!("countersign.dev/not-excepted-{number}");
        json!({"name": name, "expression": expression})
    };
    covers_none(&scopes, &workloads).into_iter().zip(1..).map(condition).collect()
}

/// The guard's spec. None where no exception depends on a generated name.
pub(super) fn guard(policy: &str, exceptions: &[&Exception]) -> Option<Value> {
    let has_generated_names = |exception: &&Exception| {
        let kind = exception.scope.workload.as_ref().map(|workload| workload.kind.as_str());
        GENERATED_NAMES.iter().any(|(_, owner, _)| Some(*owner) == kind)
    };
    let guarded = exceptions.iter().copied().filter(has_generated_names);
    let guarded = Vec::from_iter(guarded.map(|exception| exception.scope.clone()));
    if guarded.is_empty() {
        return None;
    }
    let message = format!(
        "this name would pass for one that Kubernetes gives to a workload with an exception to {policy}; use another"
    );
    let workloads = format!("[{}]", owner_by_name("request.kind.kind", "object.metadata.name"));
    let validation =
        |expression| json!({"expression": expression, "message": message, "reason": "Forbidden"});
    let rule = |group: &str, resource: &str| json!({"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]});
    Some(json!({
        "matchConstraints": {"resourceRules": [rule("apps", "replicasets"), rule("batch", "jobs")]},
        "matchConditions": [{"name": "not-a-controller", "expression": format!("!{IS_CONTROLLER}")}],
        "validations": covers_none(&guarded, &workloads).into_iter().map(validation).collect::<Value>(),
    }))
}

/// None unless the scope names a workload of a kind that is not built in.
fn as_custom_owner(scope: &ExceptionScope) -> Option<ExceptionScope> {
    let WorkloadName { kind, name } = scope.workload.clone()?;
    if WorkloadKind::all().any(|built_in| built_in.kind == kind) {
        return None;
    }
    let workload = Some(WorkloadName { kind: CUSTOM_KIND.to_owned(), name });
    Some(ExceptionScope { workload, ..scope.clone() })
}

/// Expressions that all hold only if no exception covers one of `workloads`, a CEL list of KIND/NAME.
fn covers_none(scopes: &[ExceptionScope], workloads: &str) -> Vec<String> {
    let mut groups: Vec<String> = Vec::new();
    for test in tests(scopes) {
        match groups.last_mut() {
            Some(group) if group.len() + test.len() < EXPRESSION_LENGTH => *group += &format!(", {test}"),
            _ => groups.push(test),
        }
    }
    groups.iter().map(|tests| format!("!({workloads}).exists(workload, true in [{tests}])")).collect()
}

/// Tests of `workload`, of which one holds if an exception covers it. Exact names go into lists, which
/// take a fraction of the room of a test for each.
fn tests(scopes: &[ExceptionScope]) -> Vec<String> {
    let mut tests = BTreeSet::new();
    let mut lists = BTreeMap::<String, BTreeSet<String>>::new();
    let anywhere = ["*".to_owned()];
    for scope in scopes {
        let workload = scope.workload.as_ref().map(|workload| format!("{}/{}", workload.kind, workload.name));
        for namespace in if scope.namespaces.is_empty() { &anywhere } else { scope.namespaces.as_slice() } {
            let pattern = json!(format!("^{}$", namespace.replace('*', ".*")));
            let (subject, item) = match (namespace.contains('*'), &workload) {
                (false, None) => (NAMESPACE.to_owned(), namespace.clone()),
                (false, Some(workload)) => {
                    (format!("{NAMESPACE} + '/' + workload"), format!("{namespace}/{workload}"))
                }
                (true, Some(workload)) => {
                    (format!("{NAMESPACE}.matches({pattern}) && workload"), workload.clone())
                }
                (true, None) => {
                    tests.insert(format!("{NAMESPACE}.matches({pattern})"));
                    continue;
                }
            };
            lists.entry(subject).or_default().insert(item);
        }
    }
    for (subject, items) in lists {
        let items = Vec::from_iter(items);
        tests.extend(items.chunks(LIST_LENGTH).map(|items| format!("{subject} in {}", json!(items))));
    }
    Vec::from_iter(tests)
}

/// A CEL list of the owners that the object may count under, as KIND/NAME.
fn claimed_owners() -> String {
    let references = |object: &str| format!("{object}.?metadata.?ownerReferences.orValue([])");
    let same = |part: &str| format!("object.?spec.?{part} == oldObject.?spec.?{part}");
    let same_containers =
        ["containers", "initContainers", "ephemeralContainers", "template"].map(same).join(" && ");
    let is_unchanged = format!(
        "oldObject != null && (object == null || o in {} && {same_containers})",
        references("oldObject")
    );
    let built_in: BTreeMap<_, _> = WorkloadKind::all().map(|kind| (kind.kind, kind.api_version())).collect();
    let built_in = json!(built_in);
    let counts = format!(
        "o.?controller.orValue(false) && (!(o.kind in {built_in}) || o.apiVersion == {built_in}[o.kind] && ({IS_CONTROLLER} || {is_unchanged}))"
    );
    let owners = format!(
        "(request.kind.kind in ['Pod', 'ReplicaSet', 'ReplicationController', 'Job'] ? {} : []).filter(o, {counts})",
        references("(object != null ? object : oldObject)"),
    );
    let custom_owner = format!(
        "o.kind in ['ReplicaSet', 'Job'] && o.name.contains('-') ? '{CUSTOM_KIND}/' + o.name.substring(0, o.name.lastIndexOf('-')) : ''"
    );
    let names = ["o.kind + '/' + o.name".to_owned(), owner_by_name("o.kind", "o.name"), custom_owner];
    names.map(|name| format!("{owners}.map(o, {name})")).join(" + ")
}

/// CEL for the KIND/NAME of the owner for which a controller would have made this kind and name, or else ''.
fn owner_by_name(kind: &str, name: &str) -> String {
    let choice = |(made, owner, ending): (&str, &str, &str)| {
        format!(
            "{kind} == '{made}' && {name}.matches('{ending}') ? '{owner}/' + {name}.substring(0, {name}.lastIndexOf('-')) : "
        )
    };
    format!("({}'')", GENERATED_NAMES.map(choice).concat())
}
