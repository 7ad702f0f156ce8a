use std::{fmt, ops::Deref, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

const MAX_CHARS: usize = 160;

/// The name of a cluster, service, node or replica: safe as a subject token, a key and a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(Arc<str>);

fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-' || c == '_'
}

impl Name {
    /// Makes a name of text that we do not control, such as a host name.
    pub fn sanitized(text: &str) -> Self {
        let name: String =
            text.chars().take(MAX_CHARS).map(|c| if is_allowed(c) { c } else { '_' }).collect();
        Self(if name.is_empty() { "_".into() } else { name.into() })
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if (1..=MAX_CHARS).contains(&text.len()) && text.chars().all(is_allowed) {
            return Ok(Self(text.into()));
        }
        Err(format!(
            "{text:.MAX_CHARS$?} is not a name: use 1 to {MAX_CHARS} letters, digits, '-' or '_'"
        ))
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_would_break_a_subject_is_refused_or_replaced() {
        for text in ["", "a.b", "a b", "*", ">", "a@1", "<b>", "../x"] {
            assert!(text.parse::<Name>().is_err(), "{text}");
            assert!(Name::sanitized(text).parse::<Name>().is_ok(), "{text}");
        }
        assert_eq!(&*Name::sanitized("edge-1.example.org"), "edge-1_example_org");
    }
}
