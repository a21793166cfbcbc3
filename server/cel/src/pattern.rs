//! Compiles RE2 patterns, by rewriting them where the `regex` crate reads them differently.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use regex::{Regex, RegexBuilder};

use crate::budget::Budget;
use crate::error::{Fault, Outcome, fail};

const MAX_REPEAT: u32 = 1000;
const MAX_CACHED: usize = 256;
/// Sizes of compiled pattern to try in turn, each with its price in ticks.
const SIZES: [(usize, usize); 3] = [(32 << 10, 500), (512 << 10, 20_000), (16 << 20, 1_000_000)];

/// Patterns that were only known at evaluation, such as those from params.
#[derive(Default)]
pub struct Patterns(RefCell<HashMap<String, Outcome<Rc<Regex>>>>);

impl Patterns {
    pub fn get(&self, budget: &Budget, source: &str) -> Outcome<Rc<Regex>> {
        budget.text(source.len())?;
        let mut cache = self.0.borrow_mut();
        if let Some(known) = cache.get(source) {
            return known.clone();
        }
        let compiled = compile(budget, source).map(Rc::new);
        if cache.len() < MAX_CACHED && !matches!(compiled, Err(Fault::OverBudget)) {
            cache.insert(source.into(), compiled.clone());
        }
        compiled
    }
}

pub fn compile(budget: &Budget, source: &str) -> Outcome<Regex> {
    let invalid = |reason: &str| Fault::new(format!("error parsing regexp: {reason}: `{source}`"));
    budget.charge(source.len().saturating_mul(20))?;
    let rewritten = Rewriter { rest: source, out: String::new() }.rewrite().map_err(invalid)?;
    for (size, price) in SIZES {
        budget.charge(price)?;
        match RegexBuilder::new(&rewritten).size_limit(size).nest_limit(64).build() {
            Ok(regex) => return Ok(regex),
            Err(regex::Error::Syntax(report)) => {
                return Err(invalid(report.rsplit("error: ").next().unwrap_or_default()));
            }
            Err(_) => {}
        }
    }
    fail("error parsing regexp: expression too large")
}

type Rewritten<T = ()> = Result<T, &'static str>;

struct Rewriter<'a> {
    rest: &'a str,
    out: String,
}

impl<'a> Rewriter<'a> {
    fn rewrite(mut self) -> Rewritten<String> {
        let mut repeated = false;
        while let Some(c) = self.next() {
            let repeats = matches!(c, '*' | '+' | '?') || (c == '{' && self.at_count()?);
            match c {
                _ if repeats && repeated => return Err("invalid nested repetition operator"),
                _ if repeats => self.repetition(c),
                '\\' => self.escape()?,
                '[' => self.class()?,
                '(' => self.group()?,
                '{' | '}' | ']' => self.literal(c),
                _ => self.out.push(c),
            }
            repeated = repeats;
        }
        Ok(self.out)
    }

    fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(taken)
    }

    fn literal(&mut self, c: char) {
        self.out += &format!("\\x{{{:x}}}", u32::from(c));
    }

    /// Whether the brace just read opens a count. Any other is an ordinary character.
    fn at_count(&self) -> Rewritten<bool> {
        let end = self.rest.find(|c: char| !c.is_ascii_digit() && c != ',');
        let Some((count, rest)) = end.and_then(|end| self.rest.split_at_checked(end)) else {
            return Ok(false);
        };
        let (min, max) = count.split_once(',').filter(|(_, max)| !max.is_empty()).unwrap_or_else(|| {
            let min = count.strip_suffix(',').unwrap_or(count);
            (min, min)
        });
        let number = |text: &str| text.parse::<u32>().ok().filter(|_| text == "0" || !text.starts_with('0'));
        match (number(min), number(max), rest.starts_with('}')) {
            (Some(min), Some(max), true) if min > max || max > MAX_REPEAT => Err("invalid repeat count"),
            (Some(_), Some(_), true) => Ok(true),
            _ => Ok(false),
        }
    }

    fn repetition(&mut self, operator: char) {
        self.out.push(operator);
        if operator == '{' {
            let count = self.until("}").unwrap_or_default();
            self.out.extend([count, "}"]);
        }
        if self.eat("?") {
            self.out.push('?');
        }
    }

    fn group(&mut self) -> Rewritten {
        const UNSUPPORTED: &str = "invalid or unsupported Perl syntax";
        if self.eat("?P<") || self.eat("?<") {
            // Nothing reads a group's name, and RE2 allows more names than the crate does.
            let is_word = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            self.until(">").filter(|name| !name.is_empty()).filter(is_word).ok_or(UNSUPPORTED)?;
        } else if self.eat("?") {
            self.out += "(?";
            loop {
                let c = self.next().filter(|c| "imsU-:)".contains(*c)).ok_or(UNSUPPORTED)?;
                self.out.push(c);
                if matches!(c, ':' | ')') {
                    return Ok(());
                }
            }
        }
        self.out += "(?:";
        Ok(())
    }

    fn escape(&mut self) -> Rewritten {
        if self.eat("Q") {
            let quoted = self.until("\\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
            quoted.chars().for_each(|c| self.literal(c));
            return Ok(());
        }
        for (letter, anchor) in [("A", r"\A"), ("z", r"\z"), ("b", r"(?-u:\b)"), ("B", r"(?-u:\B)")] {
            if self.eat(letter) {
                self.out += anchor;
                return Ok(());
            }
        }
        if !self.escaped_class()? {
            let c = self.escaped_char()?;
            self.literal(c);
        }
        Ok(())
    }

    /// Rewrites `\d`, `\p{Greek}` and their like, if that is what follows the backslash.
    fn escaped_class(&mut self) -> Rewritten<bool> {
        let Some(letter) = self.rest.chars().next().filter(|c| "dDsSwWpP".contains(*c)) else {
            return Ok(false);
        };
        self.next();
        let mut negated = letter.is_ascii_uppercase();
        let members = match letter.to_ascii_lowercase() {
            'd' => "0-9".into(),
            's' => r"\t\n\f\r ".into(),
            'w' => "0-9A-Za-z_".into(),
            _ if self.eat("{") => {
                negated ^= self.eat("^");
                format!("\\p{{{}}}", self.until("}").ok_or("invalid character class range")?)
            }
            _ => format!("\\p{}", self.next().ok_or("invalid character class range")?),
        };
        self.out.extend([if negated { "[^" } else { "[" }, &members, "]"]);
        Ok(true)
    }

    fn escaped_char(&mut self) -> Rewritten<char> {
        const INVALID: &str = "invalid escape sequence";
        let octal = |rest: &str| rest.chars().next().and_then(|c| c.to_digit(8));
        let code = match self.next().ok_or("trailing backslash at end of expression")? {
            'a' => Some(7),
            'f' => Some(12),
            'n' => Some(10),
            'r' => Some(13),
            't' => Some(9),
            'v' => Some(11),
            'x' if self.eat("{") => self.until("}").and_then(|hex| u32::from_str_radix(hex, 16).ok()),
            'x' => (0..2).try_fold(0, |code, _| Some(code * 16 + self.next()?.to_digit(16)?)),
            // A lone digit would be a back reference.
            c @ '0'..='7' if c == '0' || octal(self.rest).is_some() => {
                let mut code = u32::from(c) - u32::from('0');
                for _ in 0..2 {
                    let Some(digit) = octal(self.rest) else { break };
                    code = code * 8 + digit;
                    self.next();
                }
                Some(code)
            }
            c if c.is_ascii() && !c.is_ascii_alphanumeric() => Some(c.into()),
            _ => None,
        };
        code.and_then(char::from_u32).ok_or(INVALID)
    }

    /// RE2 has no nested classes or set operators, so every member is written as a literal.
    fn class(&mut self) -> Rewritten {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.out += opening;
        let mut first = true;
        while std::mem::take(&mut first) || !self.eat("]") {
            if self.posix_class()? {
                continue;
            }
            let escaped = self.eat("\\");
            if escaped && self.escaped_class()? {
                continue;
            }
            self.class_char(escaped)?;
            if !self.rest.starts_with("-]") && self.eat("-") {
                self.out.push('-');
                let escaped = self.eat("\\");
                self.class_char(escaped)?;
            }
        }
        self.out.push(']');
        Ok(())
    }

    fn class_char(&mut self, escaped: bool) -> Rewritten {
        let c = if escaped { self.escaped_char()? } else { self.next().ok_or("missing closing ]")? };
        self.literal(c);
        Ok(())
    }

    fn posix_class(&mut self) -> Rewritten<bool> {
        const NAMES: &str =
            "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
        let Some((name, rest)) = self.rest.strip_prefix("[:").and_then(|rest| rest.split_once(":]")) else {
            return Ok(false);
        };
        if !NAMES.split(' ').any(|known| known == name.strip_prefix('^').unwrap_or(name)) {
            return Err("invalid character class range");
        }
        self.rest = rest;
        self.out.extend(["[:", name, ":]"]);
        Ok(true)
    }
}
