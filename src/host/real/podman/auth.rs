//! Registry credentials that Podman's service would not find, since it has neither the caller's
//! environment nor its session.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use podman_api::opts::RegistryAuth;
use serde::Deserialize;

use crate::host::{Error, Result};

#[derive(Deserialize)]
struct AuthFile {
    /// By scope: a registry, or a path in one.
    #[serde(default)]
    auths: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
struct Entry {
    /// `USER:PASSWORD` in Base64.
    #[serde(default)]
    auth: String,
}

/// The login for an image. `None` leaves the search to Podman, which reads its own default files
/// and credential helpers.
pub fn credentials(reference: &str, authfile: Option<&Path>) -> Result<Option<RegistryAuth>> {
    let Some(path) = authfile.map(Path::to_owned).or_else(callers_file) else {
        return Ok(None);
    };
    let bytes = std::fs::read(&path).map_err(|cause| Error::file("read", &path, cause))?;
    let file: AuthFile = serde_json::from_slice(&bytes)
        .map_err(|_| Error::file("read", &path, "it is not an auth file"))?;
    let Some((user, password)) = login_for(&file, reference) else {
        return Ok(None);
    };
    let mut login = RegistryAuth::builder();
    Ok(Some(login.username(user).password(password).build()))
}

/// The file that `podman login` would have written for this process.
fn callers_file() -> Option<PathBuf> {
    if let Some(path) = env::var_os("REGISTRY_AUTH_FILE") {
        return Some(path.into());
    }
    let path = Path::new(&env::var_os("XDG_RUNTIME_DIR")?).join("containers/auth.json");
    path.exists().then_some(path)
}

/// The entry with the longest matching scope, as Podman picks it.
fn login_for(file: &AuthFile, reference: &str) -> Option<(String, String)> {
    let (_, entry) = file
        .auths
        .iter()
        .filter(|(scope, _)| covers(scope.trim_start_matches("https://"), reference))
        .max_by_key(|(scope, _)| scope.len())?;
    let decoded = String::from_utf8(BASE64_STANDARD.decode(&entry.auth).ok()?).ok()?;
    let (user, password) = decoded.split_once(':')?;
    Some((user.to_owned(), password.to_owned()))
}

fn covers(scope: &str, reference: &str) -> bool {
    let Some(rest) = reference.strip_prefix(scope) else {
        return false;
    };
    // After a bare host name, a colon begins a port, and so another registry.
    rest.starts_with('/') || (scope.contains('/') && rest.starts_with([':', '@']))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn login(reference: &str) -> Option<String> {
        let mut auths = BTreeMap::new();
        for (scope, login) in [("r.example", "all:1"), ("r.example/team", "team:2:x")] {
            let auth = BASE64_STANDARD.encode(login);
            auths.insert(scope.to_owned(), Entry { auth });
        }
        let (user, password) = login_for(&AuthFile { auths }, reference)?;
        Some(format!("{user} {password}"))
    }

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        assert_eq!(login("r.example/team/app:1").as_deref(), Some("team 2:x"));
        assert_eq!(login("r.example/teammate:1").as_deref(), Some("all 1"));
        assert_eq!(login("r.example.org/app:1"), None);
        assert_eq!(login("r.example:5000/app:1"), None);
    }
}
