//! Spells values as Python does. The original passed environments through `str` and labels through `repr`.

use super::{Node, Value};

/// Python's `str`.
pub fn str(node: &Node) -> String {
    node.scalar().map_or_else(|| repr(node), str::to_owned)
}

/// Python's `repr`.
pub fn repr(node: &Node) -> String {
    match &node.value {
        Value::Null => "None".to_owned(),
        Value::Bool(_) | Value::Number(_) => str(node),
        Value::Text(text) => quoted(text),
        Value::List(items) => format!(
            "[{}]",
            items.iter().map(repr).collect::<Vec<_>>().join(", ")
        ),
        Value::Map(members) => {
            let pairs: Vec<_> = members
                .iter()
                .map(|m| format!("{}: {}", quoted(&m.key), repr(&m.value)))
                .collect();
            format!("{{{}}}", pairs.join(", "))
        }
    }
}

fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') {
        '"'
    } else {
        '\''
    };
    let mut out = String::from(quote);
    for c in text.chars() {
        match (c, u32::from(c)) {
            ('\n', _) => out.push_str("\\n"),
            ('\r', _) => out.push_str("\\r"),
            ('\t', _) => out.push_str("\\t"),
            _ if c == '\\' || c == quote => out.extend(['\\', c]),
            _ if is_printable(c) => out.push(c),
            (_, code @ ..=0xff) => out.push_str(&format!("\\x{code:02x}")),
            (_, code @ ..=0xffff) => out.push_str(&format!("\\u{code:04x}")),
            (_, code) => out.push_str(&format!("\\U{code:08x}")),
        }
    }
    out.push(quote);
    out
}

/// Rust and Python hide the same Unicode categories. The leading letter stops Rust escaping combining marks too.
fn is_printable(c: char) -> bool {
    if c.is_ascii() {
        !c.is_ascii_control()
    } else {
        format!("a{c}").escape_debug().count() == 2
    }
}

/// How Python prints the number that this JSON token stands for; `None` if it is no JSON number.
pub fn number(token: &str) -> Option<String> {
    let digits = token.strip_prefix('-').unwrap_or(token);
    if !digits.is_empty() && digits.bytes().all(|b| b.is_ascii_digit()) {
        return match digits {
            "0" => Some("0".to_owned()),
            _ if digits.starts_with('0') => None,
            _ => Some(token.to_owned()),
        };
    }
    // serde_json checks the grammar; the standard library rounds as Python does.
    serde_json::from_str::<f64>(token).ok()?;
    let value = token
        .parse::<f64>()
        .ok()
        .filter(|value| value.is_finite())?;
    let scientific = format!("{value:e}");
    let (mantissa, exponent) = scientific.split_once('e')?;
    Some(match exponent.parse::<i32>().ok()? {
        -4..=15 if value.fract() == 0.0 => format!("{value:.1}"),
        -4..=15 => value.to_string(),
        exponent => format!("{mantissa}e{exponent:+03}"),
    })
}
