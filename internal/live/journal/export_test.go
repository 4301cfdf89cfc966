package journal

// WholeFile lets a test get past the checksums.
var WholeFile = wholeFile
