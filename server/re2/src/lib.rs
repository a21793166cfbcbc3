//! Translates Go's regular expressions (RE2) where the `regex` crate would read them differently.

const MAX_REPEAT: u32 = 1000;

/// A pattern in the syntax of the `regex` crate.
pub struct Translation {
    pub pattern: String,
    /// The name of each capturing group, or an empty string. RE2 allows more names than the crate
    /// does, so the groups of `pattern` only have numbers.
    pub group_names: Vec<String>,
}

/// An error is in Go's words. Some mistakes, such as an unclosed group, are left for the crate to find.
pub fn translate(source: &str) -> Result<Translation, &'static str> {
    Rewriter { rest: source, out: String::new(), group_names: Vec::new() }.rewrite()
}

type Rewritten<T = ()> = Result<T, &'static str>;

/// Go limits the product of nested counts, as in `(a{100}){100}`.
#[derive(Default)]
struct Copies {
    /// The product for the item just read.
    last: u32,
    /// The largest product so far in each open group.
    groups: Vec<u32>,
}

impl Copies {
    fn open_group(&mut self) {
        self.groups.push(1);
    }

    fn close_group(&mut self) {
        self.last = self.groups.pop().unwrap_or(1);
        self.raise_group();
    }

    fn repeat(&mut self, count: u32) -> Rewritten {
        self.last = self.last.saturating_mul(count);
        self.raise_group();
        if self.last > MAX_REPEAT { Err("invalid repeat count") } else { Ok(()) }
    }

    fn raise_group(&mut self) {
        if let Some(largest) = self.groups.last_mut() {
            *largest = self.last.max(*largest);
        }
    }
}

struct Rewriter<'a> {
    rest: &'a str,
    out: String,
    group_names: Vec<String>,
}

impl<'a> Rewriter<'a> {
    fn rewrite(mut self) -> Rewritten<Translation> {
        let mut repeated = false;
        let mut copies = Copies::default();
        while let Some(c) = self.next() {
            let repeats = matches!(c, '*' | '+' | '?') || (c == '{' && self.at_count()?);
            let start = self.out.len();
            match c {
                _ if repeats && repeated => return Err("invalid nested repetition operator"),
                _ if repeats => copies.repeat(self.repetition(c))?,
                '\\' => self.escape()?,
                '[' => self.class()?,
                '(' => self.group()?,
                '{' | '}' | ']' => self.literal(c),
                _ => self.out.push(c),
            }
            let only_sets_flags = self.out.get(start..).is_some_and(|written| written.ends_with(')'));
            match c {
                '(' if !only_sets_flags => copies.open_group(),
                ')' => copies.close_group(),
                _ if !repeats => copies.last = 1,
                _ => {}
            }
            repeated = repeats;
        }
        Ok(Translation { pattern: self.out, group_names: self.group_names })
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

    /// Returns the largest count that is written, or 1.
    fn repetition(&mut self, operator: char) -> u32 {
        let mut largest = 1;
        self.out.push(operator);
        if operator == '{' {
            let count = self.until("}").unwrap_or_default();
            self.out.extend([count, "}"]);
            largest = count.split(',').filter_map(|bound| bound.parse().ok()).max().unwrap_or(1);
        }
        if self.eat("?") {
            self.out.push('?');
        }
        largest
    }

    fn group(&mut self) -> Rewritten {
        const UNSUPPORTED: &str = "invalid or unsupported Perl syntax";
        let mut name = "";
        if self.eat("?P<") || self.eat("?<") {
            let is_word = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            name = self.until(">").filter(|name| !name.is_empty()).filter(is_word).ok_or(UNSUPPORTED)?;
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
        self.group_names.push(name.to_owned());
        self.out.push('(');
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
