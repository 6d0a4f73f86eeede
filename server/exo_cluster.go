package server

// exoClusterRoutes exist only with a Node.
var exoClusterRoutes = []route{}
