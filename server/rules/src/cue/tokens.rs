//! Splits CUE text into words, strings and bracketed groups. That is all the syntax that we need.

const MAX_DEPTH: usize = 200;

pub(super) struct Token<'a> {
    /// The offset of the token in the whole text.
    pub(super) start: usize,
    /// The text of a group includes its brackets.
    pub(super) text: &'a str,
    /// What stands between a group's brackets.
    pub(super) inner: Vec<Token<'a>>,
}

impl Token<'_> {
    pub(super) fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub(super) fn is_struct(&self) -> bool {
        self.text.starts_with('{')
    }

    /// Whether this is a character of an operator, so that an operand must follow.
    pub(super) fn is_operator(&self) -> bool {
        matches!(self.text, "|" | "&" | ":" | "+" | "-" | "*" | "/" | "<" | ">" | "=" | "~" | "!" | ".")
    }

    pub(super) fn is_separator(&self) -> bool {
        matches!(self.text, "," | "\n")
    }
}

/// The text of the token at `index`, or an empty string past the end.
pub(super) fn text_at<'a>(tokens: &[Token<'a>], index: usize) -> &'a str {
    tokens.get(index).map_or("", |token| token.text)
}

/// These tokens as one list, followed by the list inside each group, at any depth.
pub(super) fn lists<'t, 'a>(tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    let mut found = vec![tokens];
    for group in tokens.iter().filter(|token| !token.inner.is_empty()) {
        found.extend(lists(&group.inner));
    }
    found
}

pub(super) fn read(text: &str) -> Result<Vec<Token<'_>>, String> {
    let tokens = Reader { text, rest: text }.tokens(None, 0);
    tokens.ok_or_else(|| "its brackets or quotes do not match, or are nested too deeply".to_owned())
}

struct Reader<'a> {
    text: &'a str,
    rest: &'a str,
}

impl<'a> Reader<'a> {
    fn tokens(&mut self, closing: Option<&str>, depth: usize) -> Option<Vec<Token<'a>>> {
        if depth > MAX_DEPTH {
            return None;
        }
        let mut tokens = Vec::new();
        loop {
            self.rest = self.rest.trim_start_matches([' ', '\t', '\r']);
            if self.eat("//") {
                self.rest = self.rest.trim_start_matches(|character| character != '\n');
            }
            if closing.map_or(self.rest.is_empty(), |closing| self.eat(closing)) {
                return Some(tokens);
            }
            // A line that ends in an operator goes on.
            if tokens.last().is_some_and(Token::is_operator) && self.eat("\n") {
                continue;
            }
            let start = self.offset();
            let inner = self.token(depth + 1)?;
            tokens.push(Token { start, text: self.text.get(start..self.offset())?, inner });
        }
    }

    /// Reads one token, and returns the tokens inside it.
    fn token(&mut self, depth: usize) -> Option<Vec<Token<'a>>> {
        for (opening, closing) in [("{", "}"), ("[", "]"), ("(", ")")] {
            if self.eat(opening) {
                return self.tokens(Some(closing), depth);
            }
        }
        let is_in_word = |character: char| character.is_alphanumeric() || "_#$".contains(character);
        if self.rest.trim_start_matches('#').starts_with(['"', '\'']) {
            self.string(depth)?;
        } else if self.eat("_|_") || self.eat("...") {
            // Each of these is one word, and holds no operator.
        } else if self.rest.starts_with(|character: char| character.is_ascii_digit()) {
            self.rest = self.rest.trim_start_matches(|character| is_in_word(character) || character == '.');
        } else if self.rest.starts_with(is_in_word) {
            self.rest = self.rest.trim_start_matches(is_in_word);
        } else {
            self.skip_character()?;
        }
        Some(Vec::new())
    }

    fn string(&mut self, depth: usize) -> Option<()> {
        let unpadded = self.rest.trim_start_matches('#');
        let padding = self.rest.strip_suffix(unpadded)?;
        self.rest = unpadded;
        let quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| self.eat(quote))?;
        let closing = format!("{quote}{padding}");
        let escape = format!("\\{padding}");
        while !self.eat(&closing) {
            if self.eat(&escape) && self.eat("(") {
                self.tokens(Some(")"), depth)?;
            } else {
                self.skip_character()?;
            }
        }
        Some(())
    }

    fn offset(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(prefix) else { return false };
        self.rest = rest;
        true
    }

    fn skip_character(&mut self) -> Option<()> {
        let mut characters = self.rest.chars();
        characters.next()?;
        self.rest = characters.as_str();
        Some(())
    }
}
