//! "Did you mean" for the names of definitions and topics.

use crate::spec::settings::near_miss;

/// Each search reads every name, so their number is bounded to keep the whole linear.
const MAX_SEARCHES: usize = 20;

/// Suggests a name for each of the first few that are unknown.
#[derive(Default)]
pub struct Suggestions {
    searches: usize,
}

impl Suggestions {
    /// A remedy that names the candidate closest to `word`, or else `otherwise`.
    pub fn remedy<'a>(
        &mut self,
        word: &str,
        candidates: impl Iterator<Item = &'a str>,
        otherwise: &str,
    ) -> String {
        self.searches += 1;
        if self.searches <= MAX_SEARCHES
            && let Some(meant) = near_miss(word, candidates)
        {
            return format!("did you mean `{meant}`?");
        }
        otherwise.to_owned()
    }
}
