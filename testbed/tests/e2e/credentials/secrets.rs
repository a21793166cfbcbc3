//! What is kept and shown of an applied Secret.

use crate::support::*;

const MARKER: &str = "hunter2-marker";

fn annotated_secret(name: &str, annotation: &str) -> Value {
    let secret = secret(name, json!({"password": MARKER}));
    with(secret.clone(), "/metadata/annotations", json!({annotation: secret.to_string()}))
}

fn stored_bodies(fleet: &Fleet) -> String {
    fleet.sql("SELECT string_agg(body::text, ' ' ORDER BY name, since) FROM documents")
}

#[track_caller]
fn assert_hidden(text: &str) {
    assert!(!text.contains(MARKER) && !text.contains(&base64(MARKER)), "{text}");
}

#[test]
fn no_annotation_of_a_secret_is_kept_or_shown() {
    let fleet = Fleet::start(&[]);
    fleet.cli("token add dana --role viewer --out dana.yaml");
    for (name, annotation) in [("kapp", "kapp.k14s.io/original"), ("other", "acme.example/backup")] {
        let document = json!([annotated_secret(name, annotation)]).to_string();
        let preview = fleet.service.cli(&["apply", "--dry-run", "-f", "-"], &document).unwrap();
        fleet.apply(&[annotated_secret(name, annotation)]);
        let shown = fleet.cli(&format!("--config dana.yaml get secret {name} -o yaml"));
        assert_contains(&shown, "password");
        assert_hidden(&shown);
        assert_hidden(&preview.ok().unwrap());
    }
    assert_hidden(&fleet.cli("rollback 0 --dry-run"));
    assert!(!POSTGRES.dump(&fleet.database).unwrap().contains(MARKER));
}

#[test]
fn a_secret_that_cannot_be_used_is_not_quoted() {
    let fleet = Fleet::start(&[]);
    let pem = format!("-----BEGIN PUBLIC KEY-----\n{MARKER}\n-----END PUBLIC KEY-----\n");
    let as_key = policy("p", "warn", "**", json!({"key": {"secretRef": {"name": "bad"}}}));
    let as_login = ours("Registry", "r", json!({"host": "r.test", "secretRef": {"name": "bad"}}));
    for (user, data) in [
        (&as_key, json!({"cosign.pub": MARKER})),
        (&as_key, json!({"cosign.pub": pem})),
        (&as_login, json!({".dockerconfigjson": MARKER})),
        (&as_login, json!({".dockerconfigjson": json!({"auths": {"r.test": MARKER}}).to_string()})),
    ] {
        let output = fleet.try_apply(&[user.clone(), secret("bad", data)]);
        assert_exit(&output, 1, "cannot be used here");
        assert_hidden(&output.stderr);
    }
}

#[test]
fn an_upgrade_takes_the_annotations_from_every_stored_version_and_nothing_else() {
    // A NUL, and text that only looks like an escape.
    let awkward = json!({"a\0b": base64("one"), r"c\u0000\u0020\": base64("two")});
    let version = |name: &str, data: &Value| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": {"team": "a"}}, "data": data});
    let versions = [version("login", &awkward), version("login", &json!({"key": base64("three")}))];
    let annotations = json!({"kapp.k14s.io/original": format!("{MARKER}\0\\")});
    let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "notes", "annotations": {"a": "kept"}}});
    let mut fleet = Fleet::start(&[versions[0].clone(), config_map]);
    fleet.apply(&versions[1..]);

    // The database is put back as the first release wrote it.
    fleet.service.stop(SIGTERM).unwrap();
    for (since, version) in (1..).zip(&versions) {
        let body = with(version.clone(), "/metadata/annotations", annotations.clone());
        fleet.sql(&format!(
            "UPDATE documents SET body = $${body}$$ WHERE kind = 'Secret' AND since = {since}"
        ));
    }
    fleet.sql(
        "DELETE FROM _sqlx_migrations WHERE version = 12; DROP TABLE IF EXISTS index_members;
         ALTER TABLE documents DROP COLUMN IF EXISTS is_purged CASCADE",
    );
    fleet.service.resume().unwrap();

    assert_hidden(&stored_bodies(&fleet));
    for (since, version) in (1..).zip(&versions) {
        let body =
            fleet.sql(&format!("SELECT body FROM documents WHERE kind = 'Secret' AND since = {since}"));
        assert_eq!(parse(&body), *version);
    }
    assert_contains(&fleet.cli("get configmap notes -o yaml"), "kept");
    assert_contains(&fleet.cli("rollback 1"), "Secret/login configured");
}

#[test]
fn purge_erases_every_version_and_history_and_rollback_say_so() {
    let login = |password: &str| {
        let config = json!({"auths": {"r.test": {"username": "robot", "password": password}}});
        secret("login", json!({".dockerconfigjson": config.to_string(), "copy": MARKER}))
    };
    let user = ours("Registry", "private", json!({"host": "r.test", "secretRef": {"name": "login"}}));
    let fleet = Fleet::start(&[login("first"), secret("spared", json!({"key": "spared"}))]);
    let in_use = fleet.apply(&[login("second"), user]);
    assert_exit(&fleet.try_cli("delete secret login --purge"), 1, "is needed by Registry/private");
    assert_exit(&fleet.try_cli("delete registry private --purge"), 1, "only a Secret");
    fleet.cli("delete registry private");
    let before = fleet.json("history");

    assert_contains(&fleet.cli("delete secret login --purge"), "Erased 2 stored versions");
    assert_hidden(&stored_bodies(&fleet));
    assert_contains(&stored_bodies(&fleet), &base64("spared"));
    assert_exit(&fleet.try_cli("delete secret login --purge"), 1, "no version");
    let history = fleet.json("history");
    assert_eq!(history[0]["action"], "purge Secret/login");
    assert_eq!(history[1]["changes"], json!(["Secret/login deleted"]));
    assert_eq!(history.as_array().unwrap()[2..], before.as_array().unwrap()[..]);

    assert_exit(&fleet.try_cli(&format!("rollback {in_use}")), 1, "was purged");
    assert_exit(&fleet.try_cli("rollback 1"), 0, "was purged");
    assert_exit(&fleet.try_cli("get secret login"), 1, "no Secret is named");
    fleet.apply(&[login("third")]);
    assert_exit(&fleet.try_cli(&format!("rollback {in_use}")), 0, "Registry/private created");
}

#[test]
fn purge_finds_a_secret_that_was_deleted_before_and_only_in_the_namespace_that_is_meant() {
    let within = |namespace: &str, value: &str| {
        with(secret("login", json!({"password": value})), "/metadata/namespace", namespace.into())
    };
    let fleet = Fleet::start(&[within("old", MARKER), within("new", "spared")]);
    fleet.cli("delete secret old/login");
    fleet.cli("token add dana --role viewer --out dana.yaml");
    assert_exit(&fleet.try_cli("--config dana.yaml delete secret old/login --purge"), 2, "may not");
    assert_exit(&fleet.try_cli("delete secret login --purge"), 1, "several namespaces");

    assert_contains(&fleet.cli("delete secret old/login --purge"), "Erased 1 stored version ");
    assert_hidden(&POSTGRES.dump(&fleet.database).unwrap());
    assert_contains(&fleet.cli("get secrets"), "new/login");
}
