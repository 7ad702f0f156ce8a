//! JSON that is an array, or spread over many lines, as one object a line.

use std::io::Read;

pub(super) struct JsonLines {
    text: Box<dyn Read>,
    /// How many objects are open.
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

pub(super) fn is_document(head: &str) -> bool {
    let head = head.trim_start();
    let is_array = head.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{'));
    is_array || head.lines().next().is_some_and(|first| first.trim_end() == "{")
}

impl JsonLines {
    pub(super) fn new(text: Box<dyn Read>) -> Self {
        Self { text, depth: 0, in_string: false, is_escaped: false }
    }

    /// What a byte becomes: whatever stands between objects is a line break, and nothing within one is.
    fn convert(&mut self, byte: u8) -> u8 {
        match byte {
            _ if self.in_string => {
                self.in_string = self.is_escaped || byte != b'"';
                self.is_escaped = !self.is_escaped && byte == b'\\';
            }
            b'{' => self.depth += 1,
            b'[' | b']' | b',' if self.depth == 0 => return b'\n',
            _ if self.depth == 0 => {}
            b'}' => self.depth -= 1,
            b'"' => self.in_string = true,
            b'\n' | b'\r' => return b' ',
            _ => {}
        }
        byte
    }
}

impl Read for JsonLines {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let length = self.text.read(buffer)?;
        for byte in &mut buffer[..length] {
            *byte = self.convert(*byte);
        }
        Ok(length)
    }
}
