package server

// dashboardRoutes exist only with a Node. A static file's API is keyless.
var dashboardRoutes = []route{}
