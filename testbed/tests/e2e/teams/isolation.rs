//! Nothing of one team reaches another, by any call or page. All that a team has carries its name as a marker.

use std::collections::BTreeMap;

use countersign_proto::v1::{Admission, AdmittedImage};

use super::*;

const RED: &str = "zzred";
const BLUE: &str = "zzblue";

/// By question, each with the values that it gave.
type Answers = BTreeMap<String, (Vec<String>, String)>;

/// Gives a team a cluster of its own, and a namespace there and in the shared one, with some of everything.
fn plant(fleet: &Fleet, shared: &mut Reporter, team: &str) -> Reporter {
    let namespace = format!("{team}-ns");
    let image = fleet.unsigned(&format!("{team}-app"));
    let excepted =
        json!({"namespaces": [namespace], "workload": {"kind": "Deployment", "name": format!("{team}-old")}});
    let exception =
        with(exception_to("signed", &format!("{team}-exception"), excepted), "/spec/reason", json!(team));
    let here = json!({"namespaceSelector": {"matchLabels": {"team": team}}, "mode": "enforce"});
    let own_policy = format!("{team}-policy");
    let refusing = json!({"static": {"action": "fail", "message": format!("{team}-message")}});
    fleet.apply(&[
        policy(&own_policy, "warn", "**", refusing),
        ours("Rollout", &own_policy, json!({"stages": [here, {"mode": "off"}]})),
        with(exception.clone(), "/metadata/name", json!(format!("{team}-ended"))),
        exception,
    ]);
    fleet.cli(&format!("delete exception {team}-ended --force -m {team}"));

    let mut own = Reporter::join(fleet, &format!("{team}-cluster"));
    let before: usize = fleet.sql("SELECT count(*) FROM workloads").parse().unwrap();
    for reporter in [shared, &mut own] {
        reporter.add_namespace(&namespace, team);
        let workload = |name: &str| {
            let mut workload = item(&namespace, &format!("{team}-{name}"), team, &[&image.tagged()]);
            workload.namespace_labels.insert("team".into(), team.into());
            workload
        };
        reporter.sync(vec![workload("web"), workload("old")], Vec::new());
        let mut broken_glass = denial(team, &namespace, &format!("{team}-urgent"), "signed");
        broken_glass.outcome = Outcome::Allow.into();
        broken_glass.findings[0].exception = "break-glass".into();
        reporter.report(vec![denial(team, &namespace, &format!("{team}-new"), "signed"), broken_glass]);
        let ran = AdmittedImage {
            written: image.tagged(),
            digest: image.digest.to_string(),
            ..AdmittedImage::default()
        };
        reporter.admit(vec![Admission {
            time: Some(to_timestamp(jiff::Timestamp::now())),
            namespace: namespace.clone(),
            workload_kind: "Job".into(),
            workload_name: format!("{team}-job"),
            team: team.into(),
            images: vec![ran],
            uid: team.into(),
            ..Admission::default()
        }]);
    }
    fleet.await_scan_of(before + 4);
    eventually("the waves' status", || {
        fleet.cli("rollout status").matches(&format!("{team}-web")).count() == 2
    });
    fleet.cli(&format!(
        "exceptions request --config {team} --policy signed -n {namespace} --reason {team} --expires 9d"
    ));
    own
}

/// The values by which one would ask after a team's things, by the name of the field.
fn guesses(fleet: &Fleet, team: &str) -> BTreeMap<&'static str, String> {
    BTreeMap::from([
        ("cluster", format!("{team}-cluster")),
        ("clusters", format!("countersign.dev/cluster={team}-cluster")),
        ("namespace", format!("{team}-ns")),
        ("team", team.to_owned()),
        ("policy", format!("{team}-policy")),
        ("name", format!("{team}-exception")),
        ("image", format!("{}/{team}-app:v1", fleet.proxy.address)),
    ])
}

/// A call is made with no filter, and with each one that names the other team.
fn requests(fleet: &Fleet, call: &str, fields: &[String], other: &str) -> Vec<Value> {
    let guesses = guesses(fleet, other);
    let has = |field: &str| fields.iter().any(|own| own == field);
    let common_image = format!("{}/common:v1", fleet.proxy.address);
    let elsewhere = json!({"cluster": "shared", "namespace": guesses["namespace"]});
    let plain = match call {
        "ExplainService.Explain" => {
            let asked = with(elsewhere, "/image", json!(common_image));
            let named = with(asked.clone(), "/workload_kind", json!("Deployment"));
            vec![asked, with(named, "/workload_name", json!(format!("{other}-old")))]
        }
        "ExplainService.Check" => {
            let manifest = workload("Deployment", &format!("{other}-old"), &common_image).to_string();
            vec![with(
                elsewhere,
                "/manifests",
                json!([{"name": format!("{other}-old"), "content": base64(manifest)}]),
            )]
        }
        "RequestService.RequestException" => {
            let asked = json!({"policy": "signed", "reason": "a", "expires": "2099-01-01T00:00:00Z"});
            return vec![with(asked, "/namespace", json!(guesses["namespace"]))];
        }
        "ReportService.GetAdoption" => {
            ["fleet", "cluster", "team", "policy"].map(|by| json!({"by": by})).to_vec()
        }
        "ReportService.ListFindings" => ["failing", "excepted"].map(|state| json!({"state": state})).to_vec(),
        "ImageService.GroupImages" => {
            ["repository", "registry", "signer"].map(|by| json!({"by": by})).to_vec()
        }
        _ if has("day") => vec![json!({"day": jiff::Timestamp::now().strftime("%F").to_string()})],
        _ => vec![json!({})],
    };
    let mut requests = plain.clone();
    for (field, value) in guesses {
        if has(field) && !(field == "image" && call == "ExplainService.Explain") {
            requests.push(with(plain[0].clone(), &format!("/{field}"), json!(value)));
        } else if has("filter") && ["cluster", "namespace", "team", "policy"].contains(&field) {
            requests.push(with(plain[0].clone(), "/filter", json!({field: value})));
        }
    }
    requests
}

/// Tries every call and every route.
fn walk(fleet: &Fleet, token: &str, other: &str) -> Answers {
    let mut answers = Answers::new();
    let mut given = Vec::from_iter(guesses(fleet, other).into_values());
    given.extend([format!("{other}-old")]);
    let mut note = |question: String, answer: String| {
        let values = given.iter().filter(|value| question.contains(value.as_str())).cloned().collect();
        answers.insert(question, (values, without_times(&answer)));
    };
    for (call, fields) in calls() {
        for request in requests(fleet, &call, &fields, other) {
            let reply = fleet.call(token, &call, &request);
            let is_closed = is_refused(&reply);
            note(format!("{call} {request}"), reply);
            if is_closed {
                break;
            }
        }
    }
    let cookie = fleet.cookie_for(token);
    let image = fleet.json(&format!("images --team {other}"));
    let image = image.pointer("/0/image").and_then(Value::as_str).unwrap_or("none");
    for (title, path) in [
        (
            "its workload",
            format!("/workload?cluster=shared&namespace={other}-ns&kind=Deployment&name={other}-web"),
        ),
        (
            "its denied workload",
            format!("/workload?cluster=shared&namespace={other}-ns&kind=Deployment&name={other}-new"),
        ),
        ("its image", format!("/image?image={image}")),
        ("its policy", format!("/policy?name={other}-policy")),
        ("its cluster", format!("/cluster?name={other}-cluster")),
        ("the common policy", "/policy?name=signed".to_owned()),
        ("the common cluster", "/cluster?name=shared".to_owned()),
    ] {
        note(title.to_owned(), fleet.open(&path, &cookie).text());
    }
    // Metrics need no token, and are for the operator's network alone.
    for route in routes().into_iter().filter(|route| route != "/metrics") {
        let queries = guesses(fleet, other).into_iter().map(|(field, value)| format!("{field}={value}"));
        for query in queries
            .chain(["", "state=excepted", "result=break-glass", "q=zz", "format=csv"].map(str::to_owned))
        {
            let path = format!("{route}?{query}");
            note(path.clone(), fleet.open(&path, &cookie).text());
        }
    }
    answers
}

/// The clock and the revision move on whoever acts.
fn without_times(answer: &str) -> String {
    let is_kept = |line: &&str| !line.contains("\"revision\"") && !line.contains("\"lastSeen\"");
    let text = Vec::from_iter(answer.lines().filter(is_kept)).join("\n");
    let words = text.split_inclusive([' ', '"', '<', '>']);
    let is_time = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_digit()) && word.contains(':') && !word.contains('/')
    };
    words.filter(|word| !is_time(word)).collect()
}

/// What was asked for may come back, and nothing else of the other team.
fn assert_unmarked(answers: &Answers, marker: &str) {
    for (question, (given, answer)) in answers {
        // A link gives what was asked for with its `=` and `/` encoded.
        let decoded = answer.replace("%3D", "=").replace("%2F", "/");
        let mut words = decoded.split(|c: char| !c.is_alphanumeric() && c != '-');
        let is_echo = |word: &str| !given.is_empty() && question.contains(word);
        let leak = words.find(|word| word.contains(marker) && !is_echo(word));
        assert_eq!(leak, None, "{question} gave {answer}");
    }
}

#[test]
fn a_team_is_answered_as_if_the_other_did_not_exist() {
    let waves = ours("Rollout", "signed", json!({"waves": [{"name": "all", "notBefore": "2099-01-01"}]}));
    let fleet =
        Fleet::start_with(&["--refresh-figures-after=1ms", "--stale-after=1h"], &[signed("warn"), waves]);
    fleet.unsigned("common");
    let [red, blue] = [RED, BLUE].map(|team| fleet.add_token(team, &format!("--role viewer --team {team}")));
    let mut shared = Reporter::join(&fleet, "shared");
    let _red_cluster = plant(&fleet, &mut shared, RED);
    let alone = walk(&fleet, &red, BLUE);

    let _blue_cluster = plant(&fleet, &mut shared, BLUE);
    let together = walk(&fleet, &red, BLUE);
    assert_unmarked(&together, BLUE);
    assert_unmarked(&walk(&fleet, &blue, RED), RED);
    // In a namespace that is closed, the result is the strictest, which more policies can make stricter.
    let comparable = together
        .iter()
        .filter(|(question, _)| !question.starts_with("ExplainService") || !question.contains("shared"));
    let changed = Vec::from_iter(comparable.filter(|(question, answer)| alone[*question] != **answer));
    let shown = changed
        .iter()
        .map(|(question, (_, answer))| format!("{question}\nwas {}\nis {answer}\n", alone[*question].1));
    assert!(changed.is_empty(), "{}", String::from_iter(shown));

    // The walk would prove nothing if the markers were not there to be seen.
    for own in ["web", "policy", "message", "exception", "ended", "new", "urgent", "job", "app", "cluster"] {
        let marker = format!("{RED}-{own}");
        assert!(together.values().any(|(_, answer)| answer.contains(&marker)), "{marker} is shown nowhere");
    }
}

#[test]
fn an_exception_that_reaches_another_team_is_not_shown_whole() {
    let scope = json!({"namespaces": ["shop"], "images": [format!("r.test/{BLUE}/**")]});
    let fleet = Fleet::start(&[
        signed("warn"),
        with(exception_to("signed", "shop", scope), "/spec/reason", json!(BLUE)),
    ]);
    fleet.add_token(RED, &format!("--role viewer --team {RED}"));
    let shown = || {
        ["exceptions", "get -o yaml"].map(|command| fleet.cli(&format!("{command} --config {RED}"))).concat()
    };
    Reporter::join(&fleet, "staging").add_namespace("shop", RED);
    assert_contains(&shown(), BLUE);
    Reporter::join(&fleet, "prod").add_namespace("shop", BLUE);
    assert!(!shown().contains(BLUE), "{}", shown());
}
