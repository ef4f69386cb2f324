//! Files of code objects.
