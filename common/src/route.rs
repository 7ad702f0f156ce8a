//! Routes: paths with their ids folded, and the patterns of `slo.ignore`.

const MAX_PATTERNS: usize = 64;
/// Of a pattern, and of a route's name.
pub const MAX_BYTES: usize = 200;
const MAX_SEGMENTS: usize = 5;
const MAX_SEGMENT_BYTES: usize = 38;

/// Whether `pattern`, in which `*` stands for any text, is the whole of the path in `target`.
pub fn matches(pattern: &str, target: &str) -> bool {
    let (mut pieces, path) = (pattern.split('*'), without_query(target));
    let Some(rest) = path.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    let rest = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

pub fn first_match<'a>(patterns: &'a [String], target: &str) -> Option<&'a str> {
    patterns.iter().map(String::as_str).find(|pattern| matches(pattern, target))
}

/// Names the first pattern that could match no path.
pub fn check_patterns(patterns: &[String]) -> Result<(), String> {
    if patterns.len() > MAX_PATTERNS {
        return Err(format!("slo.ignore: give at most {MAX_PATTERNS} paths"));
    }
    let is_bad = |pattern: &&String| {
        !pattern.starts_with(['/', '*'])
            || pattern.len() > MAX_BYTES
            || pattern.contains(|c: char| c == '?' || c.is_whitespace() || c.is_control())
    };
    patterns.iter().find(is_bad).map_or(Ok(()), |pattern| {
        Err(format!(
            "slo.ignore: {pattern:.60?} is not a path; give one such as /healthz or /export/*, without a query"
        ))
    })
}

/// Writes the route of `target` over `route`: its path, with `*` for each id and for a long tail.
pub fn fold(target: &str, route: &mut String) {
    route.clear();
    let path = without_query(target);
    for (index, segment) in path.strip_prefix('/').unwrap_or(path).split('/').enumerate() {
        route.push('/');
        if index == MAX_SEGMENTS {
            return route.push('*');
        }
        route.push_str(if is_id(segment) { "*" } else { segment });
    }
}

/// The path in a request line, a URL or a path.
pub fn path_in(text: &str) -> Option<&str> {
    let mut words = text.trim_matches('"').split(' ');
    let is_method =
        |word: &&str| !word.is_empty() && word.bytes().all(|it| it.is_ascii_uppercase());
    let target =
        without_query(words.next().filter(|word| !is_method(word)).or_else(|| words.next())?);
    match target.split_once("://") {
        _ if target.starts_with('/') => Some(target),
        Some((_, rest)) => Some(rest.find('/').map_or("/", |start| &rest[start..])),
        None => None,
    }
}

fn without_query(target: &str) -> &str {
    target.split_once('?').map_or(target, |parts| parts.0)
}

/// Only plain words are kept, so that a route can be shown and pasted as it is.
fn is_id(segment: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    segment.len() > MAX_SEGMENT_BYTES
        || segment.starts_with(|c: char| c.is_ascii_digit())
        || segment.bytes().filter(u8::is_ascii_digit).count() > 2
        || !segment.bytes().all(is_plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_the_whole_path_and_never_the_query() {
        for (pattern, target, expected) in [
            ("/healthz", "/healthz?full=1", true),
            ("/healthz", "/healthz/deep", false),
            ("/healthz", "/a?next=/healthz", false),
            ("/export/*", "/export/2026/12.csv", true),
            ("/export/*", "/exports", false),
            ("/users/*/export", "/users/7/export", true),
            ("/a*a", "/a", false),
            ("*.png", "/img/a.png?v=2", true),
        ] {
            assert_eq!(matches(pattern, target), expected, "{pattern} {target}");
        }
        assert!(check_patterns(&["healthz".into()]).unwrap_err().contains("\"healthz\""));
    }

    #[test]
    fn ids_are_folded_and_the_route_matches_its_path() {
        let mut route = String::new();
        for (target, expected) in [
            ("/", "/"),
            ("/api/v2/orders/41?x=1", "/api/v2/orders/*"),
            ("/u/f81d4fae-7dec-11d0-a765-00a0c91e6bf6/export", "/u/*/export"),
            ("/u/a@example.org/\"<b>", "/u/*/*"),
            ("/shop.v1.Cart/Add", "/shop.v1.Cart/Add"),
            ("/a/b/c/d/e/f/g", "/a/b/c/d/e/*"),
        ] {
            fold(target, &mut route);
            assert_eq!(route, expected);
            assert!(matches(&route, target) && check_patterns(&[route.clone()]).is_ok());
        }
    }
}
