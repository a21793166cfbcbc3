//! What a CUE rule requires, in each of the ways that CUE has to name a field.

use super::*;

/// Each line of a table is what the answer must hold, `<-`, and a rule with `;;` for its line breaks.
fn assert_answers(table: &str, answer_to: impl Fn(&str) -> String) {
    let mut wrong = Vec::new();
    for row in table.lines().filter(|row| !row.trim().is_empty()) {
        let (expected, text) = row.split_once("<-").unwrap();
        let answer = answer_to(&text.replace(";;", "\n"));
        let reason = match expected.trim() {
            reason @ ("pass" | "rule-error") => reason,
            _ => "rule-failed",
        };
        if !answer.starts_with(reason) || !answer.contains(expected.trim()) || answer.contains(SECRET) {
            wrong.push(format!("{}\n    {answer}", row.trim()));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn what_an_attestations_rule_names_must_be_in_the_statement() {
    let store = Store::start();
    let predicate = json!({
        "n": 5, "token": SECRET, "scanner": {"uri": "x"}, "a-b": {"c": 1}, "odd": "\u{feff}\\(n) {\n\"",
        "packages": [{"name": "a", "version": "1"}, {"name": "b"}],
    });
    let pod = pod(&scanned(&store, &predicate).pinned());
    let table = r##"
        pass <- predicate: {n: <=5, scanner: uri: "x", "a-b": c: 1, odd: =~"[(]n[)] [{]\n"}
        pass <- package p;;predicate: {absent?: 1, _hidden: 1, #Schema: {a!: 1}, n!: int}
        pass <- limit: 9;;kind: string;;schema: {uri!: string};;predicate: {n: <limit, scanner: schema}
        pass <- predicate: *{absent: 1} | {n: 5}
        pass <- predicate: {n: 5, a?: 1} | {n: 5, b?: 1}
        pass <- predicate: packages: [...{name: string, version?: string}]
        pass <- predicate: _;;if predicate.absent != _|_ {predicate: n: 0}
        pass <- import "list";;#P: {name: "b", ...};;predicate: packages: list.MatchN(1, #P)
        pass <- subject: [{digest: sha256: string}]
        predicate.scanner.version is missing <- predicate: scanner: version: "1"
        predicate.absent is missing <- predicate: absent: *1 | int
        predicate.absent is missing <- predicate: absent: [...]
        predicate.absent is missing <- predicate: {absent: {}, ...}
        predicate.a-b.d/e is missing <- "predicate": "a-b": "d/e": 1
        predicate.packages.1.version is missing <- predicate: packages: [...{version: string}]
        predicate.scanner.id is missing <- predicate: [=~"^scan"]: id: 1
        is missing <- predicate: {a: 1} | {b: 1}
        predicate.absent is missing <- #S: {absent: 1, ...};;predicate: #S
        predicate.absent is missing <- _s: {absent: 1};;predicate: {_s, n: 5}
        predicate.absent is missing <- let S = {absent: 1};;predicate: S
        predicate.absent is missing <- for name in ["n", "absent"] {predicate: (name): _}
        predicate.absent is missing <- predicate: {n: int, if n > 1 {absent: 1}}
        absent is missing <- predicate: _;;if predicate.absent > 0 {bad: 1 & 2}
        absent is missing <- predicate: scanner: {...};;ok: true & (predicate.scanner.absent == 1)
        is missing <- predicate: {score?: int, absent: 1, if score > 1 {n: 0}}
        predicate.packages <- import "list";;predicate: packages: list.MatchN(>0, {license: "MIT"})
        predicate.packages <- import "list";;#P: {license: "MIT", ...};;predicate: packages: list.MatchN(>0, #P)
        predicate.packages <- import "list";;predicate: packages: list.MatchN(0, {license: "GPL"})
        predicate <- predicate: matchN(1, [{absent: 1}])
        subject.0.digest.sha512 is missing <- subject: [...{digest: sha512: string}]
        predicate.absent is missing <- #S: {predicate: {absent: 1, ...}, ...};;#S
        predicate.absent is missing <- {predicate: absent: 1}
        predicate.absent is missing <- if true {predicate: absent: 1}
        predicate.scanner.uri is not allowed <- #S: {predicate: {scanner: {}, ...}, ...};;#S
        vulns is missing <- predicate: {_n: len([for v in predicate.vulns if v.s == "C" {v}]) & 0}
        absent is missing <- predicate: {_ok: predicate.absent & <=0}
        absent is missing <- predicate: _;;_checks: {_ok: predicate.absent & <=0}
        version is missing <- predicate: packages: [...{version?: _, _ok: version & "1"}]
        absent is missing <- predicate: _;;if predicate.n > 1 {_ok: predicate.absent & <=0}
        _c.absent <- predicate: _;;_c: predicate & {absent!: 1}
        pass <- predicate: {_n: len([for p in predicate.packages if p.name == "c" {p}]) & 0, _type: int}
        pass <- _s: {n?: int, if n > 9 {bad: 1}};;predicate: _s
        predicate.packages <- import "list";;predicate: {#P: {license: "MIT", ...}, packages: list.MatchN(>0, #P)}
        predicate.packages <- import "list";;#D: P: {license: "MIT", ...};;predicate: packages: list.MatchN(>0, #D.P)
        predicate.packages <- import "list";;_d: {p: {license: "MIT"}};;predicate: packages: list.MatchN(>0, _d["p"])
        predicate.packages <- import "list";;for s in [{license: "MIT"}] {predicate: packages: list.MatchN(>0, s)}
        pass <- import "list";;#D: {P: {name: _d.name, ...}};;_d: name: "b";;predicate: packages: list.MatchN(1, #D.P)
        other is missing <- other!: 1
        predicate.token does not meet line 2 <- predicate: n: 5;;predicate: token: "a"
    "##;
    assert_answers(table, |text| check_pod(&store, over_scan("ruled", text), &pod));
}

#[test]
fn a_rule_over_spec_requires_only_what_it_marks_and_shows_no_value() {
    let store = Store::start();
    let pod = pod_with_secret(&store.unsigned("app"));
    let table = r##"
        pass <- spec: containers: [...{securityContext: privileged: false}]
        pass <- limit: int;;spec: {hostNetwork: bool, containers!: [...{name!: string}]}
        pass <- #C: {name!: string, ...};;_c: {image!: string};;c: {env!: _};;spec: containers: [...#C & _c & c]
        pass <- spec: {absent!: 1} | {containers!: _}
        pass <- spec: {containers!: _, volumes?: [...{name!: string}]};;if spec.absent {spec: other!: 1}
        spec.hostUsers is missing <- spec: hostUsers!: false
        spec.containers.0.securityContext.runAsUser is missing <- spec: containers: [...{securityContext: runAsUser!: >0}]
        spec.a is missing <- spec: {a!: 1} | {b!: 1}
        spec.x.a is missing <- spec: {x: a!: 1} | {x: b!: 1}
        spec.a is missing <- #S: {a!: 1, ...};;spec: #S & {if spec.absent {b: 1}}
        spec.a is missing <- spec: a!: 1;;for v in spec.absent if v > 1 {b: 1}
        spec.a is missing <- spec: _;;if len(spec.containers) > 0 {spec: a!: 1}
        spec.a is missing <- spec: matchN(1, [{a!: 1}])
        _checked.a is missing <- spec: _;;_checked: spec & {a!: 1}
        pass <- spec: containers!: _;;for c in spec.containers {;;if c.name == "x" &&;;;;c.image == "y" {bad: 1&2};;}
        pass <- spec: containers!: _;;if 2 == {a: 1}.a {bad: 1&2}
        pass <- spec: containers!: [...{name!: string, name: !="x"}] |;;null
        pass <- #L: {most!: int};;_l: #L & {most: 3};;spec: containers!: [...{env!: _}]
        rule-error <- spec: containers!: _;;in: 4;;half: in / 2;;other: 1
        pass <- spec: containers!: [...close({name!: _, image!: _, env?: _, [string]: _})];;spec: initContainers?: [{a!: 1}]
        pass <- spec: _;;_c: [for c in spec.initContainers {c & {name!: _}}]
        metadata.labels.team is missing <- metadata: labels: team!: string;;metadata: labels: team: =~"^[a-z]+$"
        spec.containers.0.securityContext is missing <- spec: containers: [...{securityContext!: _, securityContext: runAsNonRoot: true}]
        spec.hostUsers is missing <- #B: {hostUsers: false, ...};;spec: #B & {hostUsers!: _}
        spec.a is missing <- for k in ["a"] {spec: (k)!: _};;spec: a: 1
        pass <- spec: containers!: _;;ok: len([for c in spec.containers if c.securityContext.runAsUser > 0 {c}]) & 2
        spec.a is missing <- spec: a!: _;;ok: len([for c in spec.containers if c.securityContext.runAsUser > 0 {c}]) & 2
        _c.runAsNonRoot is missing <- spec: _;;_c: spec.securityContext & {runAsNonRoot!: true}
        _c.runAsNonRoot is missing <- #S: {runAsNonRoot!: true};;spec: _;;_c: spec.securityContext & #S
        spec.hostUsers is missing <- import "struct";;spec: struct.MinFields(5) & {hostUsers!: false}
        metadata.labels is missing <- metadata: labels!: _
        authorityMatches.build is missing <- authorityMatches: build!: _
        spec.containers.0.env.0.value does not meet <- spec: containers: [{env: [{value: "a" | "b"}]}]
        spec.containers is not allowed <- #S: {spec: {a?: 1}, ...};;#S
        spec.containers is not allowed <- #S: {a?: 1};;if true {spec: #S}
        spec.containers does not meet <- spec: containers: "a"
        seen.* does not meet <- spec: _;;seen: (spec.containers[0].env[0].value): 1 & 2
        bad does not meet <- spec: _;;bad: error("found \(spec.containers[0].env[0].value)")
        n does not meet <- import "strconv";;spec: _;;n: strconv.Atoi(spec.containers[0].env[0].value)
    "##;
    assert_answers(table, |text| check_pod(&store, over_spec("ruled", "cue", text), &pod));
}
