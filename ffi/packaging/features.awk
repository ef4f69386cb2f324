# Copies library.h, with the features that `has` lists in place of its guess.
/^\/\* The features/ {
    print "/* The features that the installed library has. */"
    for (i = 1; i <= split(toupper(has), names, " "); i++) {
        gsub("-", "_", names[i])
        print "#define AQLITE_HAS_" names[i] " 1"
    }
    replacing = 1
}
/^$/ { replacing = 0 }
!replacing
