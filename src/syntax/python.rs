//! Spells values as Python does.
//!
//! The original passed environments through `str` and labels through `repr`.

use super::tree::{Node, Value};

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
        Value::List(items) => {
            let items: Vec<String> = items.iter().map(repr).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Map(members) => {
            let pairs: Vec<String> = members
                .iter()
                .map(|member| format!("{}: {}", quoted(&member.key), repr(&member.value)))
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
        if c == '\\' || c == quote {
            out.extend(['\\', c]);
        } else if is_printable(c) {
            out.push(c);
        } else {
            out.push_str(&escape(c));
        }
    }
    out.push(quote);
    out
}

fn escape(c: char) -> String {
    let code = u32::from(c);
    match c {
        '\n' => "\\n".to_owned(),
        '\r' => "\\r".to_owned(),
        '\t' => "\\t".to_owned(),
        ..='\u{ff}' => format!("\\x{code:02x}"),
        '\u{100}'..='\u{ffff}' => format!("\\u{code:04x}"),
        _ => format!("\\U{code:08x}"),
    }
}

/// Whether Python prints `c` as it is. Rust's `escape_debug` hides the same Unicode categories.
fn is_printable(c: char) -> bool {
    if c.is_ascii() {
        !c.is_ascii_control()
    } else {
        // The leading letter stops Rust from escaping combining marks too.
        format!("a{c}").escape_debug().count() == 2
    }
}

/// How Python prints the number that this JSON token stands for; `None` if it is no JSON number.
pub fn number(token: &str) -> Option<String> {
    let digits = token.strip_prefix('-').unwrap_or(token);
    if !digits.is_empty() && digits.bytes().all(|b| b.is_ascii_digit()) {
        if digits == "0" {
            return Some("0".to_owned());
        }
        if digits.starts_with('0') {
            return None;
        }
        return Some(token.to_owned());
    }
    // serde_json checks the grammar; the standard library rounds as Python does.
    serde_json::from_str::<f64>(token).ok()?;
    let value = token
        .parse::<f64>()
        .ok()
        .filter(|value| value.is_finite())?;
    let scientific = format!("{value:e}");
    let (mantissa, exponent) = scientific.split_once('e')?;
    let exponent: i32 = exponent.parse().ok()?;
    if !(-4..=15).contains(&exponent) {
        Some(format!("{mantissa}e{exponent:+03}"))
    } else if value.fract() == 0.0 {
        Some(format!("{value:.1}"))
    } else {
        Some(value.to_string())
    }
}
