"""Real servers, clients and exporters in network namespaces with no route out."""
