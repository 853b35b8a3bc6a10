package module

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

func (l *loader) outline() {
	l.module.Outlines = map[Location][]string{}
	for _, spec := range l.specs {
		l.module.Outlines[spec.at] = append(l.module.Outlines[spec.at], spec.outline()...)
	}
}

// outline lists the fields and list items that a spec sets, each before those inside it. It leaves out the fields
// that nothing reads, and has no values but the items of lists, such as spec.topics[orders].targets[shop/cart].
func (s *section) outline() []string {
	o := outliner{unread: map[*yaml.Node]bool{}}
	o.skipUnread(s)
	o.addFields("spec", s)
	return o.paths
}

type outliner struct {
	unread map[*yaml.Node]bool
	paths  []string
}

func (o *outliner) skipUnread(s *section) {
	for _, key := range s.unread() {
		o.unread[s.fields[key].node] = true
	}
	for _, child := range s.children {
		o.skipUnread(child)
	}
	if s.properties != nil {
		o.skipUnread(s.properties)
	}
}

func (o *outliner) addFields(path string, s *section) {
	for _, key := range s.keys {
		field := s.fields[key]
		if o.unread[field.node] || field.absent() || field.node.Kind == yaml.ScalarNode && field.written() == "" {
			continue
		}
		o.paths = append(o.paths, path+"."+key)
		for _, item := range field.items() {
			o.addItem(path+"."+key, item, field.node.Kind == yaml.SequenceNode)
		}
	}
}

// itemNames are the fields by which an item of a list is known, wherever it stands in the list.
var itemNames = []string{"topic", "stream", "function"}

func (o *outliner) addItem(path string, item value, inList bool) {
	if item.node.Kind != yaml.MappingNode {
		if inList {
			o.paths = append(o.paths, path+"["+item.written()+"]")
		}
		return
	}
	fields := item.section()
	if at := slices.IndexFunc(itemNames, fields.has); at >= 0 && inList {
		path += "[" + fields.fields[itemNames[at]].written() + "]"
		o.paths = append(o.paths, path)
	}
	o.addFields(path, fields)
}
