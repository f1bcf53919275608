"""Reading and writing files on disks, in buckets and on the web, and the trees of arrays that they hold."""
