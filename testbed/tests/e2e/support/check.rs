//! `countersign check`, for cases that need no cluster.

use super::*;

impl Store {
    pub fn run_check(&self, documents: &[Value], arguments: &[&str], env: &[(&str, &str)]) -> Output {
        let home = scratch_dir("check").unwrap();
        let mut command = countersign(home.path()).unwrap();
        command.env("PATH", &*PATH_WITH_CUE).envs(env.iter().copied());
        run(
            command.args(["check", "-f", "-", &self.insecure_flag()]).args(arguments),
            &json!(documents).to_string(),
        )
        .unwrap()
    }

    /// The first finding, or null for a pass.
    #[track_caller]
    pub fn finding(&self, documents: &[Value], image: &Image) -> Value {
        first_finding(&self.run_check(documents, &["-o", "json", &image.pinned()], &[]))
    }

    /// The first finding's reason, or "pass".
    #[track_caller]
    pub fn reason(&self, documents: &[Value], image: &Image) -> String {
        reason_of(&self.finding(documents, image))
    }
}

#[track_caller]
pub fn first_finding(output: &Output) -> Value {
    assert!(!output.stdout.is_empty(), "{}", output.stderr);
    parse(&output.stdout)[0]["findings"][0].clone()
}

pub fn reason_of(finding: &Value) -> String {
    finding["reason"].as_str().unwrap_or("pass").to_owned()
}

#[track_caller]
pub fn assert_exit(output: &Output, code: i32, said: &str) {
    assert_eq!(output.code, Some(code), "{output:?}");
    assert_contains(&format!("{}{}", output.stdout, output.stderr), said);
}
