//! The end of what a container or an exec printed, in bounded memory.

use std::collections::VecDeque;

use containers_api::conn::hyper::Body;
use futures_util::StreamExt;

use super::http::broken;
use crate::host::Result;

const MAX_BYTES: usize = 16 << 10;
const HEADER: usize = 8;

#[derive(Default)]
pub struct Tail {
    bytes: VecDeque<u8>,
    truncated: bool,
    header: Vec<u8>,
    left_in_frame: usize,
}

impl Tail {
    pub async fn read(&mut self, mut body: Body) -> Result<()> {
        while let Some(chunk) = body.next().await {
            self.feed(&chunk.map_err(broken)?);
        }
        Ok(())
    }

    /// Each frame has a header that ends in its length. Standard output and error stay interleaved.
    fn feed(&mut self, mut chunk: &[u8]) {
        while let Some((first, rest)) = chunk.split_first() {
            if self.left_in_frame == 0 {
                self.header.push(*first);
                chunk = rest;
                if self.header.len() == HEADER {
                    self.left_in_frame = self
                        .header
                        .drain(..)
                        .skip(4)
                        .fold(0, |n, byte| (n << 8) | usize::from(byte));
                }
            } else {
                let (payload, rest) = chunk.split_at(self.left_in_frame.min(chunk.len()));
                self.bytes.extend(payload);
                (self.left_in_frame, chunk) = (self.left_in_frame - payload.len(), rest);
                let excess = self.bytes.len().saturating_sub(MAX_BYTES);
                self.truncated |= self.bytes.drain(..excess).count() > 0;
            }
        }
    }

    pub fn text(&self) -> String {
        let text =
            String::from_utf8_lossy(&self.bytes.iter().copied().collect::<Vec<_>>()).into_owned();
        // A line that was cut could begin with the end of a password, which masking would not know.
        match self.truncated {
            true => text
                .split_once('\n')
                .map(|(_, whole_lines)| whole_lines.to_owned())
                .unwrap_or_default(),
            false => text,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(payload: &str) -> Vec<u8> {
        [
            &[1, 0, 0, 0],
            &(payload.len() as u32).to_be_bytes()[..],
            payload.as_bytes(),
        ]
        .concat()
    }

    #[test]
    fn frames_may_be_split_anywhere() {
        let stream = [frame("one\n"), frame(""), frame("two\n")].concat();
        for size in 1..stream.len() {
            let mut tail = Tail::default();
            stream.chunks(size).for_each(|chunk| tail.feed(chunk));
            assert_eq!(tail.text(), "one\ntwo\n");
        }
    }

    #[test]
    fn a_flood_keeps_only_its_last_whole_lines() {
        let mut tail = Tail::default();
        tail.feed(&frame(&format!("{}\nlast\n", "x".repeat(1 << 20))));
        assert_eq!(
            (tail.bytes.len(), tail.text().as_str()),
            (MAX_BYTES, "last\n")
        );
    }
}
