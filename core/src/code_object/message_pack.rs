//! A cursor over MessagePack data. Every failure is [`Error::MalformedMetadata`].

use msgpackin_core::decode::{Decoder, LenType, Token};
use msgpackin_core::num::Num;

use crate::{Error, Result};

/// The unread rest of a document.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cursor<'a>(pub(super) &'a [u8]);

enum Item<'a> {
    Number(u64),
    Bool(bool),
    Text(&'a [u8]),
    Array(u32),
    Map(u32),
    Other,
}

impl<'a> Cursor<'a> {
    /// The `quick` forms are inlined, for the loop over arguments, which are most of all metadata.
    #[inline(always)]
    pub(super) fn quick_number(&mut self) -> Result<u32> {
        if let [number @ ..0x80, ref rest @ ..] = *self.0 {
            self.0 = rest;
            return Ok(number.into());
        }
        self.number()
    }

    #[inline(never)]
    pub(super) fn number(&mut self) -> Result<u32> {
        match self.item()? {
            Item::Number(value) => u32::try_from(value).map_err(|_| Error::MalformedMetadata),
            _ => Err(Error::MalformedMetadata),
        }
    }

    pub(super) fn bool(&mut self) -> Result<bool> {
        match self.item()? {
            Item::Bool(value) => Ok(value),
            _ => Err(Error::MalformedMetadata),
        }
    }

    #[inline(always)]
    pub(super) fn quick_text(&mut self) -> Result<&'a [u8]> {
        if let [marker @ 0xa0..0xc0, ref rest @ ..] = *self.0
            && let Some((text, rest)) = rest.split_at_checked((marker & 0x1f).into())
        {
            self.0 = rest;
            return Ok(text);
        }
        self.long_text()
    }

    #[inline(never)]
    pub(super) fn text(&mut self) -> Result<&'a [u8]> {
        self.quick_text()
    }

    #[inline(never)]
    fn long_text(&mut self) -> Result<&'a [u8]> {
        match self.item()? {
            Item::Text(text) => Ok(text),
            _ => Err(Error::MalformedMetadata),
        }
    }

    /// Enters an array and returns its length.
    pub(super) fn array(&mut self) -> Result<u32> {
        match self.item()? {
            Item::Array(len) => Ok(len),
            _ => Err(Error::MalformedMetadata),
        }
    }

    /// Enters a map and returns its number of pairs.
    #[inline(always)]
    pub(super) fn quick_map(&mut self) -> Result<u32> {
        if let [marker @ 0x80..0x90, ref rest @ ..] = *self.0 {
            self.0 = rest;
            return Ok((marker & 0xf).into());
        }
        self.map()
    }

    #[inline(never)]
    pub(super) fn map(&mut self) -> Result<u32> {
        match self.item()? {
            Item::Map(len) => Ok(len),
            _ => Err(Error::MalformedMetadata),
        }
    }

    /// Passes over one value. It counts instead of recursing, so any depth fits the stack.
    pub(super) fn skip(&mut self) -> Result<()> {
        let mut pending: u64 = 1;
        while pending > 0 {
            let children = match self.item()? {
                Item::Array(len) => u64::from(len),
                Item::Map(len) => u64::from(len) * 2,
                _ => 0,
            };
            pending = (pending - 1).saturating_add(children);
        }
        Ok(())
    }

    /// Metadata runs to megabytes, nearly all of it in the few forms that are read here. That
    /// makes a load several times faster than leaving them to the decoder.
    fn item(&mut self) -> Result<Item<'a>> {
        let (item, rest) = match *self.0 {
            [number @ ..0x80, ref rest @ ..] => (Item::Number(number.into()), rest),
            [0xcc, number, ref rest @ ..] => (Item::Number(number.into()), rest),
            [0xcd, high, low, ref rest @ ..] => {
                (Item::Number(u16::from_be_bytes([high, low]).into()), rest)
            }
            [flag @ (0xc2 | 0xc3), ref rest @ ..] => (Item::Bool(flag == 0xc3), rest),
            [array @ 0x90..0xa0, ref rest @ ..] => (Item::Array((array & 0xf).into()), rest),
            [0xdc, high, low, ref rest @ ..] => {
                (Item::Array(u16::from_be_bytes([high, low]).into()), rest)
            }
            [0xde, high, low, ref rest @ ..] => {
                (Item::Map(u16::from_be_bytes([high, low]).into()), rest)
            }
            [map @ 0x80..0x90, ref rest @ ..] => (Item::Map((map & 0xf).into()), rest),
            [text @ 0xa0..0xc0, ref rest @ ..] => {
                let parts = rest.split_at_checked((text & 0x1f).into());
                let (text, rest) = parts.ok_or(Error::MalformedMetadata)?;
                (Item::Text(text), rest)
            }
            _ => return self.decode_item(),
        };
        self.0 = rest;
        Ok(item)
    }

    #[inline(never)]
    fn decode_item(&mut self) -> Result<Item<'a>> {
        let mut decoder = Decoder::new();
        // The decoder does not tell its position, so it gets exactly the bytes it asks for.
        let token = loop {
            let bytes = self.take(decoder.next_bytes_min())?;
            if let Some(token) = decoder.parse(bytes).next() {
                break token;
            }
        };
        Ok(match token {
            Token::Num(Num::Unsigned(value)) => Item::Number(value),
            Token::Num(Num::Signed(value @ 0..)) => Item::Number(value as u64),
            Token::Bool(value) => Item::Bool(value),
            Token::Len(LenType::Arr, len) => Item::Array(len),
            Token::Len(LenType::Map, len) => Item::Map(len),
            Token::Len(LenType::Str, len) => Item::Text(self.take(len)?),
            Token::Len(_, len) => self.take(len).map(|_| Item::Other)?,
            _ => Item::Other,
        })
    }

    fn take(&mut self, len: u32) -> Result<&'a [u8]> {
        self.0.split_off(..len as usize).ok_or(Error::MalformedMetadata)
    }
}
