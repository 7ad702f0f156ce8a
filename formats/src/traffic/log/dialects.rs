//! Servers' own format strings, as `--log-format` takes them.

use anyhow::{Context, ensure};

use super::{
    meaning::Meaning,
    pattern,
    template::{Kind, Template, Token},
};
use crate::input::Unit;

const MAX_FORMAT_BYTES: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Start,
    End,
    /// One of several pieces of a start time.
    StartPart,
    /// Without a unit where servers differ.
    Latency(Option<Unit>),
    Status,
    Service,
}

use Role::{End, Latency, Service, Start, StartPart, Status};

const S: Role = Latency(Some(Unit::S));
const MS: Role = Latency(Some(Unit::Ms));
const US: Role = Latency(Some(Unit::Us));

struct Dialect {
    name: &'static str,
    /// What tells it from the dialects after it.
    sign: &'static str,
    variable: &'static str,
    /// Patterns of whole variables. For each role, the best come first.
    roles: &'static [(&'static str, Role)],
    /// The variables that hold spaces, with their number of words.
    words: &'static [(&'static str, usize)],
    /// The names by which the catalog's rules know variables.
    aliases: &'static [(&'static str, &'static str)],
}

const PERCENT_VARIABLE: &str = r"%[<>]?(?:!?[0-9,]+)?(?:\{[^}]*\})?(?:\^t[io]|[A-Za-z%])";

const DIALECTS: [Dialect; 6] = [
    Dialect {
        name: "nginx",
        sign: r"\$\{?[a-z]",
        variable: r"\$(?:\{[A-Za-z0-9_]+\}|[A-Za-z0-9_]+)",
        roles: &[
            ("msec|time_iso8601|time_local", End),
            ("request_time|upstream_response_time", S),
            ("status", Status),
            ("proxy_upstream_name|service_name|proxy_host|server_name|host|http_host", Service),
        ],
        words: &[("$time_local", 2), ("$request", 3)],
        aliases: &[],
    },
    Dialect {
        name: "gunicorn",
        sign: r"%\([^)]+\)s",
        variable: r"%\([^)]+\)s",
        roles: &[
            (r"\(t\)s", End),
            (r"\(L\)s", S),
            (r"\(D\)s", US),
            (r"\(M\)s", MS),
            (r"\(T\)s", S),
            (r"\(s\)s", Status),
        ],
        words: &[("%(r)s", 3)],
        aliases: &[],
    },
    Dialect {
        name: "Envoy",
        sign: r"%(?:START_TIME|DURATION|RESPONSE_CODE)",
        variable: r"%[A-Z_]+(?:\([^)]*\))?(?::[0-9]+)?%",
        roles: &[
            (r"START_TIME.*", Start),
            (r"DURATION%|RESPONSE_DURATION%|RESP\(X-ENVOY-UPSTREAM-SERVICE-TIME\)%", MS),
            ("RESPONSE_CODE%", Status),
            (r"UPSTREAM_CLUSTER.*|REQ\(:AUTHORITY\)%", Service),
        ],
        words: &[],
        aliases: &[("%UPSTREAM_CLUSTER_RAW%", "%UPSTREAM_CLUSTER%")],
    },
    Dialect {
        name: "HAProxy",
        sign: r"%(?:ci|ST|T[artR]|tr|ft)\b",
        variable: r"%(?:\{[^}]*\})?(?:\[[^\]]*\]|[A-Za-z]+)",
        roles: &[
            ("tr|trg|trl|t|T|Tl|Ts", Start),
            ("Ta|Tt|Tu|Tr", MS),
            ("ST", Status),
            ("b", Service),
        ],
        words: &[("%r", 3), ("%trg", 2), ("%trl", 2), ("%T", 2), ("%Tl", 2)],
        aliases: &[("%tsc", "termination_state"), ("%ts", "termination_state")],
    },
    Dialect {
        name: "Apache",
        sign: r"%>s|%O|%\{(?:ms|us)\}T|^LogFormat",
        variable: PERCENT_VARIABLE,
        roles: &[
            (r"\{(?:begin:)?[mu]sec\}t", Start),
            (r"\{end:[mu]sec\}t", End),
            ("t", Start),
            (r"\{end:.*%.*\}t", End),
            (r"\{.*\}t", StartPart),
            (r"D|\{us\}T", US),
            (r"\{ms\}T", MS),
            (r"T|\{s\}T", S),
            (">s|s", Status),
            (r"v|V|\{[Hh]ost\}i", Service),
        ],
        words: &[("%r", 3)],
        aliases: &[("%r", "request")],
    },
    Dialect {
        name: "Apache or Tomcat",
        sign: "%",
        variable: PERCENT_VARIABLE,
        roles: &[
            (r"\{begin:.*\}t", Start),
            (r"t|\{.*\}t", End),
            ("D", Latency(None)),
            ("T", S),
            ("s", Status),
            (r"v|\{[Hh]ost\}i", Service),
        ],
        words: &[("%r", 3)],
        aliases: &[],
    },
];

/// The format string within a whole directive, as it is pasted from a configuration file.
fn unquoted(text: &str) -> String {
    let directive = pattern(
        r#"^(?:log_format +[^ ]+(?: +escape=[a-z]+)?|LogFormat|log-format|access_log_format *=|pattern *=)\s*"#,
    );
    let quoted = pattern(r#"'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)""#);
    let rest = directive.replace(text, "");
    let is_directive = rest.len() < text.len() || rest.starts_with('\'');
    let format = if is_directive && rest.starts_with(['"', '\'']) {
        quoted.captures_iter(&rest).map(|piece| piece.extract::<1>().1[0]).collect()
    } else {
        rest.into_owned()
    };
    let escapes = [("\\\"", "\""), ("&quot;", "\""), ("\\t", "\t"), ("\\n", ""), ("\\ ", " ")];
    escapes
        .iter()
        .fold(format, |format, (escape, plain)| format.replace(escape, plain))
        .trim()
        .to_owned()
}

/// The dialect's name, the layout, and what its fields mean.
pub(super) fn parse(text: &str) -> anyhow::Result<(&'static str, Template, Meaning)> {
    ensure!(
        text.len() <= MAX_FORMAT_BYTES,
        "--log-format is longer than the limit of {MAX_FORMAT_BYTES} bytes"
    );
    let text = text.trim();
    let dialect = DIALECTS.iter().find(|dialect| pattern(dialect.sign).is_match(text)).context(
        "--log-format has no variable such as $request_time or %D: give the format string itself, in single quotes so that the shell leaves it alone",
    )?;
    let template = Template::new(&unquoted(text), &pattern(dialect.variable), |variable| {
        dialect.token(variable)
    });

    let mut meaning = Meaning::default();
    for (variables, role) in dialect.roles {
        for variable in variables.split('|') {
            let variable = pattern(&format!("^[$%]{variable}$"));
            let found: Vec<String> = template
                .names()
                .filter(|name| variable.is_match(name))
                .map(str::to_owned)
                .collect();
            let Some(first) = found.first().cloned() else { continue };
            match *role {
                Start | End | StartPart if meaning.time.is_empty() => {
                    meaning.time = if *role == StartPart { found } else { vec![first] };
                    meaning.marks_end = Some(*role == End);
                }
                Latency(unit) if meaning.latency.is_empty() => {
                    (meaning.latency, meaning.unit) = (vec![first], unit)
                }
                Status if meaning.status.is_none() => meaning.status = Some(first),
                Service => meaning.service.push(first),
                _ => {}
            }
        }
    }
    Ok((dialect.name, template, meaning))
}

impl Dialect {
    fn token(&self, variable: &str) -> Token {
        if variable == "%%" {
            return Token::Literal("%".to_owned());
        }
        // HAProxy's flags, as in `%{+Q}r`, and nginx's braces change no meaning.
        let name = match variable.split_once('}') {
            Some((flags, name)) if flags.starts_with("%{+") || flags.starts_with("%{-") => {
                format!("%{name}")
            }
            Some((name, "")) => name.replace('{', ""),
            _ => variable.to_owned(),
        };
        let is_quoted = variable.contains("+Q");
        let listed = self.words.iter().find(|row| row.0 == name && !is_quoted).map(|row| row.1);
        let kind = Kind::Words(listed.unwrap_or(name.split(' ').count()));
        let alias = self.aliases.iter().find(|row| row.0 == name);
        Token::Field { name: alias.map_or(name.clone(), |row| row.1.to_owned()), kind }
    }
}
