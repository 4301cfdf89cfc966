package export

// LikelyCause says what usually lies behind the status. It quotes nobody, so it may be a metric's label.
func (r *Refusal) LikelyCause() string {
	if r.TooLarge {
		return "the backend, or a proxy before it, limits the size of a request"
	}
	switch r.Status {
	case "401", "Unauthenticated":
		return "the key or password is missing, wrong or expired"
	case "403", "PermissionDenied":
		return "the key may not write traces, or a firewall objects"
	case "407":
		return "a proxy wants its own credentials"
	case "404", "405", "410", "501", "NotFound", "Unimplemented":
		return "the URL has the wrong path or port, or a proxy has nothing behind it"
	case "415":
		return "the backend does not take protobuf with this compression, or takes only gRPC on this port"
	case "429", "ResourceExhausted":
		return "a rate limit or a quota is used up"
	case "408", "504", "522", "524", "DeadlineExceeded", Timeout:
		return "the backend is overloaded or hangs, or the network drops its packets"
	case "502", "503":
		return "the backend is down, restarting or overloaded"
	case "Unavailable", Unreachable:
		return "the backend is down, or its address, port, protocol or TLS settings are wrong"
	case WebPage:
		return "a sign-in page or a web site answers in the backend's place"
	case "InvalidArgument":
		return objection
	}
	switch r.Status[0] {
	case '3':
		return "a redirect, to a sign-in page or to the backend's real URL"
	case '4':
		return objection
	}
	return "the backend, or a proxy before it, is failing"
}

const objection = "the backend objects to the spans or to a header, such as a tenant's"
