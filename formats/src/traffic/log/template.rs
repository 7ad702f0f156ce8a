//! A line's layout: text with named fields in it.

use std::sync::LazyLock;

use regex::Regex;

use super::{record::Record, words};

static SLOT: LazyLock<Regex> = LazyLock::new(|| super::pattern("<[^<> ]+>"));

#[derive(Clone)]
pub(super) enum Token {
    Literal(String),
    Spaces,
    Field {
        name: String,
        kind: Kind,
    },
    /// The line may end here, or go on in another way.
    Optional,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// So many words, if no quotes or other text mark its end.
    Words(usize),
    Number,
    /// A number with a decimal point, or -1.
    Decimal,
    NoNumber,
    IsoTime,
}

#[derive(Clone)]
pub(super) struct Template(Vec<Token>);

impl Template {
    /// From the catalog's spelling: `<name>`, `<#number>`, `<.decimal>`, `<!no_number>`, `<@iso_time>`, `<_>` for what is not needed,
    /// and `<?>` before what may be missing.
    pub(super) fn from_catalog(text: &str) -> Self {
        Self::new(text, &SLOT, |slot| {
            let (name, kind) = match slot[1..slot.len() - 1].split_at(1) {
                ("?", _) => return Token::Optional,
                ("#", name) => (name, Kind::Number),
                (".", name) => (name, Kind::Decimal),
                ("@", name) => (name, Kind::IsoTime),
                ("!", name) => (name, Kind::NoNumber),
                _ => (&slot[1..slot.len() - 1], Kind::Words(1)),
            };
            Token::Field { name: name.to_owned(), kind }
        })
    }

    /// `token` says what each match of `variable` stands for.
    pub(super) fn new(text: &str, variable: &Regex, token: impl Fn(&str) -> Token) -> Self {
        let (mut template, mut end) = (Self(Vec::new()), 0);
        for found in variable.find_iter(text) {
            template.push_text(&text[end..found.start()]);
            template.0.push(token(found.as_str()));
            end = found.end();
        }
        template.push_text(&text[end..]);
        template
    }

    fn push_text(&mut self, text: &str) {
        for (index, piece) in text.split(' ').enumerate() {
            if index > 0 && !matches!(self.0.last(), Some(Token::Spaces)) {
                self.0.push(Token::Spaces);
            }
            self.0.extend((!piece.is_empty()).then(|| Token::Literal(piece.to_owned())));
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|token| match token {
            Token::Field { name, .. } => Some(name.as_str()),
            _ => None,
        })
    }

    /// `None` if the line has another shape. It may have more at its end, as makers add fields there.
    pub(super) fn split<'a>(&'a self, mut rest: &'a str) -> Option<Record<'a>> {
        let (mut record, mut sure_fields) = (Record::default(), None);
        for (index, token) in self.0.iter().enumerate() {
            let after = match token {
                Token::Optional => {
                    sure_fields = Some(record.0.len());
                    Some(rest)
                }
                Token::Literal(text) => rest.strip_prefix(text.as_str()),
                Token::Spaces => rest.strip_prefix([' ', '\t']).map(str::trim_start),
                Token::Field { name, kind } => {
                    let next =
                        self.0[index + 1..].iter().find(|next| !matches!(next, Token::Optional));
                    take(rest, *kind, next).map(|(value, after)| {
                        record.push(name.as_str(), value);
                        after
                    })
                }
            };
            let Some(after) = after else {
                record.0.truncate(sure_fields?);
                break;
            };
            rest = after;
        }
        Some(record)
    }
}

/// A field's value, and what follows it.
fn take<'a>(text: &'a str, kind: Kind, next: Option<&Token>) -> Option<(&'a str, &'a str)> {
    let (value, after) = match next {
        Some(Token::Literal(end)) => {
            let is_escaped = |start: usize| {
                text[..start].bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1
            };
            text.split_at(text.match_indices(end.as_str()).find(|found| !is_escaped(found.0))?.0)
        }
        Some(Token::Field { .. }) => ("", text),
        _ => {
            let (value, after) = text.split_at(words_length(text, kind));
            (words::bare(value), after)
        }
    };
    let is_number =
        || value.starts_with(|c: char| !c.is_alphabetic()) && value.parse::<f64>().is_ok();
    let fits = match kind {
        Kind::Words(_) => true,
        Kind::Number => !text.starts_with('"') && (value == "-" || is_number()),
        Kind::Decimal => value == "-1" || value.contains('.') && is_number(),
        Kind::IsoTime => value.as_bytes().get(4) == Some(&b'-'),
        Kind::NoNumber => !is_number(),
    };
    fits.then_some((value.trim(), after))
}

/// nginx lists the tries of one request with `, ` or ` : ` between them, and proxies list addresses so.
fn words_length(text: &str, kind: Kind) -> usize {
    let mut words_left = if let Kind::Words(count) = kind { count } else { 1 };
    let mut length = 0;
    loop {
        length += words::first_length(&text[length..]);
        let after = &text[length..];
        if after.starts_with(" : ") {
            length += 3;
        } else if !after.is_empty() && (text[..length].ends_with(',') || words_left > 1) {
            words_left = words_left.saturating_sub(1);
            length += 1;
        } else {
            return length;
        }
    }
}
