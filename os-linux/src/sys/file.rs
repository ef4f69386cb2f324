//! Files that streams read and write.
