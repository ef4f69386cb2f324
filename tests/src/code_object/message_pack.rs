//! Writes the MessagePack that metadata is made of.

/// A MessagePack value.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the variants are MessagePack's types")]
pub enum Value {
    Number(u64),
    Text(String),
    Array(Vec<Value>),
    Map(Vec<(&'static str, Value)>),
    /// Bytes that are already encoded.
    Raw(Vec<u8>),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Number(number)
    }
}

impl Value {
    /// The encoding, in the widest form of each type; compilers use the narrowest.
    pub fn encode(&self) -> Vec<u8> {
        let head = |marker: u8, len: usize| [&[marker][..], &(len as u32).to_be_bytes()].concat();
        match self {
            Self::Number(number) => [&[0xcf][..], &number.to_be_bytes()].concat(),
            Self::Text(text) => [head(0xdb, text.len()), text.clone().into_bytes()].concat(),
            Self::Array(items) => (head(0xdd, items.len()).into_iter())
                .chain(items.iter().flat_map(Self::encode))
                .collect(),
            Self::Map(pairs) => {
                (head(0xdf, pairs.len()).into_iter())
                    .chain(pairs.iter().flat_map(|(key, value)| {
                        [Self::from(*key).encode(), value.encode()].concat()
                    }))
                    .collect()
            }
            Self::Raw(bytes) => bytes.clone(),
        }
    }
}
