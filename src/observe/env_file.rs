//! Files of `NAME=VALUE` lines.

use crate::spec::fingerprint::sha256;
use crate::spec::revision::Variables;

/// What an env file sets.
pub struct EnvFile {
    pub variables: Variables,
    /// It covers the variables alone, so that comments and line endings restart nothing.
    pub digest: String,
}

/// Reads a file's content, or says what is wrong with it.
pub fn parse(bytes: &[u8]) -> Result<EnvFile, &'static str> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err("it is not valid UTF-8; save it as UTF-8");
    }
    let variables = read_lines(text.split(['\n', '\r']));
    Ok(EnvFile {
        digest: digest(&variables),
        variables,
    })
}

/// A bare name is skipped, where Podman would fill it from the host's environment.
fn read_lines<'a>(lines: impl Iterator<Item = &'a str>) -> Variables {
    lines
        .map(str::trim_start)
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.split_once('='))
        .filter(|(name, _)| !name.is_empty())
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

fn digest(variables: &Variables) -> String {
    sha256(serde_json::json!(variables).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "# settings\nA=1\n\nBARE\nB=two words\n";

    #[test]
    fn a_file_means_the_same_however_it_was_saved() {
        let clean = parse(CLEAN.as_bytes()).unwrap();
        let expected = [("A", "1"), ("B", "two words")].map(|(k, v)| (k.into(), v.into()));
        assert_eq!(clean.variables, Variables::from(expected));
        let marked = format!("\u{feff}{CLEAN}");
        let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [
            CLEAN.replace('\n', "\r\n").into_bytes(),
            CLEAN.replace('\n', "\r").into_bytes(),
            marked.clone().into_bytes(),
            utf16,
        ] {
            assert_eq!(parse(&bytes).unwrap().digest, clean.digest, "{bytes:?}");
        }
    }

    #[test]
    fn another_encoding_is_refused() {
        assert!(parse(b"A=caf\xe9\n").is_err());
    }
}
