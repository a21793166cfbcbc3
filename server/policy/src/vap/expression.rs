//! Compiles a policy's expressions, and notes what they read.

use countersign_cel::Program;

use crate::documents::expression_can_read_env;
use crate::read::{Cursor, Problem};

const NAMES: [&str; 6] = ["object", "oldObject", "request", "namespaceObject", "authorizer", "params"];

#[derive(Debug)]
pub(super) struct Expression {
    pub text: String,
    pub program: Program,
}

pub(super) struct Compiler {
    pub has_params: bool,
    pub matches_secrets: bool,
    pub background: bool,
    /// Those that later expressions may use.
    pub variables: Vec<String>,
    pub reads_old_object: bool,
    pub reads_namespace: bool,
    pub reads_spec: bool,
    pub reads_env: bool,
    pub asks_authorizer: bool,
    /// Why only the cluster's own API server can evaluate the policy.
    pub native_only: Option<Problem>,
}

impl Compiler {
    pub fn compile(&mut self, at: &Cursor<'_>) -> Option<Expression> {
        let text = at.text()?;
        let names: Vec<&str> =
            NAMES.into_iter().filter(|name| self.has_params || *name != "params").collect();
        let variables: Vec<&str> = self.variables.iter().map(String::as_str).collect();
        let program =
            at.accept(Program::compile(text, &names, &variables).map_err(|error| format!("at {error}")))?;

        let asks_authorizer = program.may_read("authorizer", None);
        if self.background && (asks_authorizer || program.may_read("request", Some("userInfo"))) {
            let what = if asks_authorizer { "authorizer" } else { "request.userInfo" };
            at.error(format!(
                "{:?} can read {what}, and a scan has no requester; set spec.background: false",
                brief(text)
            ));
        }
        let reads_data =
            |name| ["data", "stringData"].iter().any(|field| program.may_read(name, Some(field)));
        let need = match asks_authorizer {
            true => Some("asks the cluster's authorizer"),
            false => (self.matches_secrets && (reads_data("object") || reads_data("oldObject")))
                .then_some("can read a Secret's values, which never leave their cluster"),
        };
        if let Some(need) = need.filter(|_| self.native_only.is_none()) {
            self.native_only = Some(Problem { message: format!("this {need}"), ..at.place() });
        }
        self.asks_authorizer |= asks_authorizer;
        self.reads_old_object |= program.may_read("oldObject", None);
        let reads_spec = ["object", "oldObject"].iter().any(|name| program.may_read(name, Some("spec")));
        self.reads_spec |= reads_spec;
        self.reads_env |= reads_spec && expression_can_read_env(text);
        self.reads_namespace |= program.may_read("namespaceObject", None);
        Some(Expression { text: text.to_owned(), program })
    }
}

fn brief(text: &str) -> String {
    countersign_workload::text::shorten(&text.split_whitespace().collect::<Vec<_>>().join(" "), 120)
}
