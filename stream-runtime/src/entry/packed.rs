//! Names and values, each as `$<length>\r\n<bytes>\r\n`.
//!
//! Redis sends an entry's fields in this form, so an entry is a slice of the reply and costs no allocation.

pub(crate) fn push(packed: &mut Vec<u8>, item: &[u8]) {
    packed.push(b'$');
    packed.extend_from_slice(itoa::Buffer::new().format(item.len()).as_bytes());
    packed.extend_from_slice(b"\r\n");
    packed.extend_from_slice(item);
    packed.extend_from_slice(b"\r\n");
}

/// The fields of packed bytes. They end early where the bytes are malformed.
#[derive(Clone)]
pub(crate) struct Pairs<'a> {
    pub(crate) rest: &'a [u8],
}

impl<'a> Pairs<'a> {
    #[inline]
    fn item(&mut self) -> Option<&'a [u8]> {
        let (mut at, mut length) = (1, 0usize);
        while let digit @ b'0'..=b'9' = *self.rest.get(at)? {
            length = length.wrapping_mul(10).wrapping_add(usize::from(digit - b'0'));
            at += 1;
        }
        let (item, rest) = self.rest.get(at + 2..)?.split_at_checked(length)?;
        self.rest = rest.get(2..)?;
        Some(item)
    }
}

impl<'a> Iterator for Pairs<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some((self.item()?, self.item()?))
    }
}
