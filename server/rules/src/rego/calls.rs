//! Refuses a rule that calls a function that we lack.

use regorus::unstable::{Lexer, Source, TokenKind};

use super::{FILE, builtins};
use crate::squeeze;

/// What else may stand before a parenthesis.
const NOT_FUNCTIONS: [&str; 6] = ["data", "if", "in", "not", "print", "set"];

/// The evaluator would miss a function that it lacks until some input reached the call.
pub(super) fn check(text: &str, is_declared: &dyn Fn(&str) -> bool) -> Result<(), String> {
    let source = Source::from_contents(FILE.to_owned(), text.to_owned()).map_err(squeeze)?;
    let (mut lexer, mut path, mut end) = (Lexer::new(&source), String::new(), 0);
    loop {
        let token = lexer.next_token().map_err(squeeze)?;
        if std::mem::replace(&mut end, token.1.end) != token.1.start {
            path.clear();
        }
        match (token.0, token.1.text()) {
            (TokenKind::Eof, _) => return Ok(()),
            (TokenKind::Ident, part) | (TokenKind::Symbol, part @ ".") => path.push_str(part),
            (TokenKind::Symbol, "(") if !path.is_empty() && !is_callable(&path, is_declared) => {
                return Err(format!("the function {path} is not available; remove the call"));
            }
            _ => path.clear(),
        }
    }
}

fn is_callable(path: &str, is_declared: &dyn Fn(&str) -> bool) -> bool {
    let root = path.split('.').next().unwrap_or_default();
    builtins::exists(path) || NOT_FUNCTIONS.contains(&root) || is_declared(root)
}
