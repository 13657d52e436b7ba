---
# Makes the node's definitions the same as the controller's. The copy comes first, so that a wrong
# path fails before anything is deleted.
- name: Copy the definitions
  ansible.builtin.copy:
    src: "{{ definitions }}/"
    dest: /etc/container-manage/steps/
    mode: "0600"
    directory_mode: "0700"

- name: List the node's definitions
  ansible.builtin.find:
    paths: /etc/container-manage/steps
    recurse: true
  register: on_node

- name: Delete those that the controller no longer has
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ on_node.files | map(attribute='path') | list }}"
  when: original is not exists
  vars:
    original: >-
      {{ lookup('ansible.builtin.first_found', definitions) }}/{{ item | relpath('/etc/container-manage/steps') }}
