//! Deadlines and retries.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::host::{Error, ErrorKind, Result};

/// The pauses between the attempts at a call.
pub const PAUSES: [Duration; 3] = [
    Duration::from_millis(100),
    Duration::from_millis(300),
    Duration::from_secs(1),
];

/// Gives a call a deadline. Missing it is a transient failure, since the call may yet take effect.
pub async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    if let Ok(result) = timeout(limit, call).await {
        return result;
    }
    let message = format!("no answer within {}", humantime::format_duration(limit));
    Err(Error::of_kind(ErrorKind::Transient, message))
}

/// Repeats a call that is safe to repeat.
pub async fn repeating<T>(what: &str, call: impl AsyncFn() -> Result<T>) -> Result<T> {
    looking_again(what, call, async || Ok(None)).await
}

/// Repeats a call that must not take effect twice. After each transient failure it asks
/// `took_effect` whether the call went through.
pub async fn looking_again<T>(
    what: &str,
    call: impl AsyncFn() -> Result<T>,
    took_effect: impl AsyncFn() -> Result<Option<T>>,
) -> Result<T> {
    let mut pauses = PAUSES.into_iter();
    loop {
        tracing::debug!("{what}");
        let error = match call().await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        if !error.is_transient() {
            return Err(error.during(what));
        }
        let pause = pauses.next();
        sleep(pause.unwrap_or_default()).await;
        match took_effect().await {
            Ok(Some(value)) => return Ok(value),
            Ok(None) if pause.is_some() => tracing::debug!("trying again to {what}: {error}"),
            _ => return Err(error.during(what)),
        }
    }
}
